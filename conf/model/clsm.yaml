# The convolutional latent semantic model (Shen et al. 2014), for datamodule=fever.
_target_: freshbatch.models.CLSM
channels: 300
dim: 128
loss: softmax # or pair; datamodule.layout=pairs needs pair
scale: 10.0
lr: 0.001
lr_decay: 0.9 # per epoch
