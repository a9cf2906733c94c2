# @package _global_
# An Optuna search for sage and gcn. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: neighbor
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.001, 0.03))
      model.dim: choice(32, 64, 128, 256)
      model.dropout: interval(0.0, 0.7)
      model.l2: tag(log, interval(0.03, 3.0))
