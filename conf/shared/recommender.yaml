# The options that all user-item DataModules share.
monitor: val/ndcg@10
mode: max
patience: 4
min_delta: 0.001

baseline:
  name: popularity
  model:
    _target_: freshbatch.models.Popularity
    k: ${oc.select:model.k,10}

datamodule:
  source: null # a file, a folder, ml-100k or {train:a.csv,val:b.csv}; null is synthetic data
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  # One of random, time, leave_last_out, global_time, users, items, column or none.
  # A source that is already split keeps its split.
  split: random
  val_size: 0.1
  test_size: 0.1
  val_time: null # with global_time, these two are cut-off dates that replace the sizes
  test_time: null
  val_from_train: false # true takes a validation set from train, for a source that has none
  input_size: 0.8 # with split=users, the share of a held-out user's pairs that they are scored from
  split_seed: 0 # separate from seed, so that a sweep over seeds keeps its test set
  ids: null # a checkpoint whose numbering to keep; init_from sets it

  user_features: null # a table keyed by id, a JSON object of ids, or a matrix; see docs/features.md
  item_features: null # items that have features but no pairs join the catalogue
  feature_kinds: null # such as {zip:category,notes:ignore}, where a column's kind is guessed wrong

  repeats: max # or sum, last
  keep_zeros: false
  min_value: null
  k_core: 1

  user_column: null # a name or a position; null finds the usual names
  item_column: null
  value_column: null
  time_column: null # or row, for the order of the rows
  split_column: null
  format: auto # or table, lists, matrix
  header: null
  decimal: null
  day_first: null

  eval_negatives: null # a number or a file of negatives to rank among; null ranks all items
  eval_sampling: uniform # or popularity: how a number of eval_negatives is drawn
  mask_seen: true
  eval_layout: auto # or dense, sparse; auto is sparse for the models that are known to take it
  eval_batch_size: null

  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
