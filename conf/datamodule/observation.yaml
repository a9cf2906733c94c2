# (user, item, label) rows. docs/observation.md describes every option.
defaults:
  - /shared/recommender@_global_
  - /shared/negatives@_here_
  - _self_

_target_: freshbatch.ObservationDataModule
batch_size: 8192
num_negatives: 4
binarize: true # the default model's cross-entropy needs labels from 0 to 1
