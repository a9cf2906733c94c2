# @package _global_
# An Optuna search for sasrec. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: sequence
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.0005, 0.01))
      model.dropout: interval(0.1, 0.6)
      model.dim: choice(32, 64, 128)
      model.layers: choice(1, 2)
