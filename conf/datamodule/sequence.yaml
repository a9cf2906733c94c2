# @package _global_
# Windows of each user's events in order. docs/sequences.md describes every option.
monitor: val/ndcg@10
mode: max
patience: 5
min_delta: 0.0001

baseline:
  name: popularity
  model:
    _target_: freshbatch.models.Popularity
    k: ${oc.select:model.k,10}
strong_baselines: false # EASE and ALS know no order

datamodule:
  _target_: freshbatch.SequenceDataModule
  source: null # a file, a folder, ml-1m or {train:a.csv,test:b.csv}; null is synthetic data
  batch_size: 128
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  max_length: 50
  windows: all # what a longer history gives: all its windows, the latest, or a random one
  objective: next # or masked, which hides mask_share of the items
  mask_share: 0.3
  padding: bucketed # batches of like length; fixed pads all to max_length

  layout: shared # or grouped, which has num_negatives for each position
  num_negatives: 1024 # 0 gives none, for a full softmax
  negatives: popularity # or uniform, or the config of your own NegativeSampler
  popularity_exponent: 0.75
  skip_full_users: false
  resample_every: 1 # 0 keeps the first negatives for ever

  # One of leave_last_out, time, global_time, users, column or none.
  # A source that is already split keeps its split.
  split: leave_last_out
  val_size: 0.1
  test_size: 0.1
  val_time: null # with global_time, these two are cut-off dates that replace the sizes
  test_time: null
  val_from_train: false # true takes a validation set from train, for a source that has none
  split_seed: 0
  ids: null # a checkpoint whose numbering to keep; init_from sets it

  user_features: null # see docs/features.md
  item_features: null
  feature_kinds: null

  repeats: keep # first keeps only a user's first event of an item, and collapse only that of a run
  min_value: null
  k_core: 1

  user_column: null # a name or a position; null finds the usual names, such as session_id
  item_column: null
  value_column: null
  time_column: null # or row, which is also taken if there are no times
  split_column: null
  format: auto # or table, lists
  header: null
  decimal: null
  day_first: null

  eval_targets: all # which of a user's held-out events are ranked: all, first or last
  eval_negatives: null # a number or a file of negatives to rank among; null ranks all items
  eval_sampling: uniform # or popularity: how a number of eval_negatives is drawn
  mask_seen: null # null leaves seen items out of rankings, unless users repeat items
  eval_batch_size: null

  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
