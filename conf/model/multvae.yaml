# Mult-VAE, for datamodule=user_batch.
_target_: freshbatch.models.MultVAE
dim: 256
hidden: 0 # the paper has hidden: 600 and dim: 200
dropout: 0.5
beta: 0.2
anneal_steps: 200
lr: 0.005
lr_decay: 0.97 # per epoch
k: [10, 20]
top_k: 10
