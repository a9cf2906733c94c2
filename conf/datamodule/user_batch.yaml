# Users with all their items. docs/user-batch.md describes every option.
defaults:
  - /shared/recommender@_global_
  - _self_

_target_: freshbatch.UserBatchDataModule
batch_size: 256
layout: dense # or coo, csr, flat
binarize: true
num_negatives: 0 # whole rows need none; these two are here to say so
negatives: null
