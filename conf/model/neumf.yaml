# NeuMF with binary cross-entropy, for datamodule=observation.
_target_: freshbatch.models.NeuMF
variant: neumf # or one half of it: gmf, mlp
dim: 64
layers: [32, 16, 8]
lr: 0.03
lr_decay: 0.8 # per epoch
weight_decay: 0.4
k: [10, 20]
top_k: 10
sparse: false # true updates only the embedding rows that a batch uses; faster for large catalogues
fast_step: false # on CUDA, true replays each step from a captured CUDA graph
