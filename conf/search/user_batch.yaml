# @package _global_
# An Optuna search for multvae. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: user_batch
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.001, 0.02))
      model.dropout: interval(0.1, 0.7)
      model.beta: interval(0.0, 0.5)
      model.dim: choice(64, 128, 256)
