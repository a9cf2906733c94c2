# Users with all their items. docs/user-batch.md describes every option.
defaults:
  - /shared/recommender@_global_
  - _self_

_target_: freshbatch.UserBatchDataModule
batch_size: 256
layout: dense # or coo, csr, flat
binarize: true
# Every item that is missing from a row is already a negative, so other values are an error.
num_negatives: 0
negatives: null
