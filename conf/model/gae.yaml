# A GCN auto-encoder over the training edges, for datamodule=link.
_target_: freshbatch.models.GCNAutoEncoder
hidden: 128
dim: 64
lr: 0.01
lr_decay: 0.95 # per epoch
l2: 0.2
k: [1, 3, 10]
top_k: 10 # tails in each prediction
