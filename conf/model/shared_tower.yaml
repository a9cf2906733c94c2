# One small trigram encoder that claims and evidence share, for datamodule=fever.
_target_: freshbatch.models.SharedTower
dim: 512
loss: softmax # or pair; datamodule.layout=pairs needs pair
scale: 10.0
lr: 0.02
vector_lr: 0.003
lr_decay: 0.8 # per epoch
weight_decay: 0.5
