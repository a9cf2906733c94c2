# @package _global_
# Edges with negatives that are redrawn every epoch. docs/links.md describes every option.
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
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  num_negatives: 64 # with 0, the models here score each edge against every entity
  # Or the config of your own NegativeSampler. layout=shared also takes popularity, in_batch, mixed.
  negatives: uniform
  popularity_exponent: 0.75
  corrupt: tail # the end of an edge that negatives replace: tail, head or both
  reciprocal: true # adds inverse relations, so that a head is predicted as the inverse's tail
  # flat has a labelled row for each edge and each negative, and shared has one pool for the batch.
  # one_to_n has a row for each head and relation, with all its tails.
  layout: grouped
  # True keeps training edges out of the negatives. null is true, except for a knowledge graph in
  # the grouped or flat layout.
  exclude_known: null
  skip_full_nodes: false
  resample_every: 1 # 0 keeps the first negatives for ever

  undirected: null # null is true for a file of pairs
  bipartite: null # null is true if the header names users and items
  num_nodes: null

  split: random # or none; a source that is already split keeps its split
  val_size: 0.1
  test_size: 0.1
  split_seed: 0 # separate from seed, so that a sweep over seeds keeps its test set
  ids: null # a checkpoint whose numbering to keep; init_from sets it
  eval_negatives: null # negatives for each held-out edge; null is 1, or 0 for knowledge graphs
  full_ranking: true # false computes only AUC and AP, for large graphs; then set monitor=val/auc
  eval_layout: auto # or dense, sparse; auto is sparse for the models that are known to take it

  head_column: null # a name or a position; null finds the usual names
  relation_column: null # set it to none if a third column is a weight or a time
  tail_column: null
  header: null

  eval_batch_size: null
  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
