# Matrix factorisation with the BPR loss, for datamodule=bpr.
_target_: freshbatch.models.MatrixFactorization
dim: 64
lr: 0.01
l2: 0.005
k: [10, 20]
