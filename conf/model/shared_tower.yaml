# One light trigram tower for claims and evidence, for datamodule=fever.
_target_: freshbatch.models.SharedTower
dim: 512
loss: softmax # or pair, which layout=pairs needs
scale: 10.0
lr: 0.02
vector_lr: 0.003
lr_decay: 0.8 # per epoch
weight_decay: 0.5
