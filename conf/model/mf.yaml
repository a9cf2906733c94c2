# Matrix factorisation with the BPR loss, for datamodule=bpr.
_target_: freshbatch.models.MatrixFactorization
dim: 64
lr: 0.03
lr_decay: 0.8 # per epoch
l2: 0.009
k: [10, 20]
top_k: 10
sparse: false # true updates only the embedding rows that a batch uses; faster for large catalogues
fast_step: false # on CUDA, true replays each step from a captured CUDA graph
