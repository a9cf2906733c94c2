# A GCN, for datamodule=neighbor. It has a layer for each of the fan-outs.
_target_: freshbatch.models.GCN
dim: 64
dropout: 0.5
label_smoothing: 0.1
l2: null # against the loss summed over the training seeds; null is 0.35, or 0 for links
lr: 0.01
lr_decay: 1.0 # per epoch
