# @package _global_
# An Optuna search for mf and lightgcn. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: bpr
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.003, 0.1))
      model.l2: tag(log, interval(0.0001, 0.05))
      model.dim: choice(32, 64, 128)
      datamodule.num_negatives: choice(1, 4, 8)
