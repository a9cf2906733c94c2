# RotatE with a softmax loss, for datamodule=link.
_target_: freshbatch.models.RotatE
dim: 128
lr: 0.02
lr_decay: 0.75 # per epoch
l2: 0.03
k: [1, 3, 10]
top_k: 10 # tails in each prediction
fast_step: false # on CUDA, true replays each step from a captured CUDA graph
