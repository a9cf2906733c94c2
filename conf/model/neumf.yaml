# NeuMF with binary cross-entropy, for datamodule=observation.
_target_: freshbatch.models.NeuMF
variant: neumf # or one half of it: gmf, mlp
dim: 32
layers: [32, 16, 8]
lr: 0.01
weight_decay: 0.1
k: [10, 20]
