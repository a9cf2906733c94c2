# What all user-item DataModules share.
monitor: val/ndcg@10
mode: max
patience: 4
min_delta: 0.001

baseline:
  name: popularity
  model:
    _target_: freshbatch.models.popularity.Popularity
    k: ${oc.select:model.k,10}

datamodule:
  source: null # a file, a folder or {train:a.csv,val:b.csv}; null is synthetic data
  shuffle: true
  drop_last: false
  seed: ${seed}
  device: null # the Trainer's

  split: random # or none; a source that comes split stays so
  val_size: 0.1
  test_size: 0.1
  split_seed: 0 # apart from seed, so that a sweep over seeds keeps its test set

  user_column: null # a name or a position; null finds the usual names
  item_column: null
  value_column: null
  header: null
  decimal: null
  keep_zeros: false

  eval_batch_size: null
  chunk_size: null
  backend: auto
