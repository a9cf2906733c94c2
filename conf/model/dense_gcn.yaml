# The graph convolutional network, for datamodule=graph.
_target_: freshbatch.models.DenseGCN
dim: 32
num_layers: 3
lr: 0.005
lr_decay: 0.97 # per epoch
