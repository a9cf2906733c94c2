# Users with all their items. docs/user-batch.md describes every option.
defaults:
  - /shared/recommender@_global_
  - _self_

_target_: freshbatch.UserBatchDataModule
batch_size: 256
layout: dense # or coo, csr, flat, shared
binarize: true
# Only layout=shared draws negatives. In the others, every item that a row lacks is one already.
num_negatives: 0
negatives: null # or uniform, popularity, in_batch, mixed
popularity_exponent: 0.75
