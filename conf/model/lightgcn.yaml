# LightGCN with the BPR loss, for datamodule=bpr.
_target_: freshbatch.models.LightGCN
dim: 64
layers: 2
lr: 0.03
lr_decay: 0.8 # per epoch
l2: 0.0002
k: [10, 20]
top_k: 10
