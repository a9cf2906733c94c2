# @package _global_
# Two towers over ids, histories and features, for datamodule=bpr or datamodule=user_batch.
model:
  _target_: freshbatch.models.TwoTower
  dim: 256
  temperature: 0.1
  max_history: 512 # the most items that describe a user; 0 leaves histories out
  id_dropout: 0.25 # how often training hides an id, so that the model can do without for new ones
  lr: 0.02
  lr_decay: 0.8 # per epoch
  k: [10, 20]
  top_k: 10

datamodule:
  layout: shared
  num_negatives: 1024
  negatives: popularity
