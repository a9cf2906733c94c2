# ComplEx with a softmax loss and the N3 regulariser, for datamodule=link.
_target_: freshbatch.models.ComplEx
dim: 128
lr: 0.02
lr_decay: 0.75 # per epoch
n3: 0.005
k: [1, 3, 10]
top_k: 10 # tails in each prediction
sparse: false # true updates only the embedding rows that a batch uses; faster for large catalogues
fast_step: false # on CUDA, true replays each step from a captured CUDA graph
