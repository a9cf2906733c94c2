# @package _global_
# Dense padded graphs. docs/graphs.md describes every option.
monitor: val/loss
mode: min
auto_monitor: true # our models then choose val/roc_auc for binary tasks, and val/rmse to regress
patience: 20

datamodule:
  _target_: freshbatch.DenseGraphDataModule
  source: null # a TU folder, zip or name such as MUTAG, or an OGB folder; null is synthetic data
  batch_size: 32
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  max_nodes: null # a fixed size; null pads to the batch's largest graph
  max_edges: null
  oversize: error # or skip, or cut
  pad_multiple: 1
  float_pad: 0.0
  int_pad: 0
  bucket: false # true batches graphs of similar size together
  max_batch_nodes: null # the limit on a batch's graphs times its padded nodes; implies bucket

  adj: true # or false, or edge_attr for [B, N, N, features]
  axes: null
  follow_batch: null
  exclude_keys: null
  missing_features: constant # or degree, or none
  use_attributes: true # use the node and edge attributes of TU files as well as their labels
  transform: null # a list of them, such as [{_target_: freshbatch.DropEdges, p: 0.1}]
  num_negatives: 0 # negative edges per graph; the word edges gives one per edge
  resample_every: 1

  split: random # or none, or {train:[0,1],val:[2],test:[3]}
  val_size: 0.1
  test_size: 0.1
  fold: null # 0 to num_folds - 1 for k-fold; sweep it with -m 'datamodule.fold=range(10)'
  num_folds: 10
  split_seed: 0 # separate from seed, so that a sweep over seeds keeps its test set
  ids: null # a checkpoint whose numbering of the classes to keep; init_from sets it

  eval_batch_size: null
  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
