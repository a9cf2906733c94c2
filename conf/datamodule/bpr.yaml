# (user, pos, neg) triples. docs/bpr.md describes every option.
defaults:
  - /shared/recommender@_global_
  - /shared/negatives@_here_
  - _self_

_target_: freshbatch.BPRDataModule
batch_size: 8192
num_negatives: 4
# grouped has each pair once, with neg [B, num_negatives]. shared has one pool for the whole batch.
layout: flat
