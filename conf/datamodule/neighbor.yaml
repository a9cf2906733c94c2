# @package _global_
# Sampled neighbourhoods of one large graph. docs/neighbors.md describes every option.
monitor: val/loss
mode: min
auto_monitor: true # our models then choose val/accuracy, or for links val/auc
patience: 30

trainer:
  max_epochs: 200 # with few labels, an epoch is a single step

datamodule:
  _target_: freshbatch.NeighborDataModule
  source: null # a .npz, an OGB folder, or {edges:a.csv,nodes:b.csv}; null is synthetic data
  fanouts: [10, 10] # neighbours for each hop, or by edge type; -1 takes all
  batch_size: 512
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  eval_fanouts: null # null takes fixed samples at fanouts, and -1 all neighbours
  replace: false
  weight_attr: null # the edges' attribute or column to draw by
  time_attr: null # the nodes' or edges' attribute or column that no neighbour may be later in
  disjoint: false # true gives each seed a subgraph of its own, as times do
  undirected: null # true adds missing reverses; null is true for tables, OGB and typed arrays
  resample_every: 1 # 0 keeps the first neighbours for ever

  task: node # or link
  edge_type: null # the type of the links, if the graph has several
  num_negatives: 1 # for each training link
  seeds: null # in place of the source's split: {train:a.txt,val:b.txt}
  predict_seeds: null # all, a split's name, ids or a file; null is the test seeds

  split: random # or none; a source that is already split keeps its split
  val_size: 0.1
  test_size: 0.1
  split_seed: 0 # separate from seed, so that a sweep over seeds keeps its test set
  ids: null # a checkpoint whose numbering to keep; init_from sets it

  head_column: null # a name or a position in the table of edges; null finds the usual names
  relation_column: null
  tail_column: null
  header: null
  bipartite: null
  node_column: null # the column of ids in the table of nodes
  label_column: null
  feature_kinds: null # such as {zip:category,name:ignore}
  decimal: null
  day_first: null

  eval_batch_size: null
  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
