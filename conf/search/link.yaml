# @package _global_
# An Optuna search for complex, distmult and gae. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: link
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.003, 0.1))
      model.n3: tag(log, interval(0.0005, 0.1))
      model.l2: tag(log, interval(0.01, 1.0))
      model.dim: choice(64, 128, 256)
      datamodule.num_negatives: choice(16, 64, 128)
