# @package _global_
# Edges with fresh negatives. docs/links.md describes every option.
monitor: val/mrr
mode: max
patience: 3
min_delta: 0.002

datamodule:
  _target_: freshbatch.LinkDataModule
  source: null # a file, a folder, {train:a.txt,val:b.txt} or a name; null is synthetic data
  batch_size: 1024
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # the Trainer's
  storage: auto # or device; host for data that is larger than the device

  num_negatives: 64 # with 0, the models here score each edge against every entity
  negatives: uniform # or the config of your own NegativeSampler
  corrupt: tail # or head, or both
  reciprocal: true # so that tails stand for heads too
  layout: grouped # or flat: edges, then negatives, with labels
  exclude_known: null # on, except for knowledge graphs
  skip_full_nodes: false
  resample_every: 1 # 0 keeps the first negatives for ever

  undirected: null # true for a file of pairs
  bipartite: null # true if the header names users and items
  num_nodes: null

  split: random # or none; a source that comes split stays so
  val_size: 0.1
  test_size: 0.1
  split_seed: 0 # apart from seed, so that a sweep over seeds keeps its test set
  eval_negatives: null # for each held-out edge: 1, or none for knowledge graphs
  full_ranking: true # false leaves AUC and AP, for large graphs; set monitor=val/auc

  head_column: null # a name or a position; null finds the usual names
  relation_column: null # none, if a third column is a weight or a time
  tail_column: null
  header: null

  eval_batch_size: null
  cache: true # docs/cache-and-limits.md describes this and the limits
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
