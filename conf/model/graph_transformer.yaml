# Attention over each graph's nodes, for datamodule=graph.
_target_: freshbatch.models.GraphTransformer
dim: 32
num_layers: 2
num_heads: 4
lr: 0.002
lr_decay: 0.97 # per epoch
