# @package _global_
# An Optuna search for neumf, gmf and mlp. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: observation
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.003, 0.1))
      model.weight_decay: tag(log, interval(0.01, 2.0))
      model.dim: choice(32, 64, 128)
      datamodule.num_negatives: choice(2, 4, 8)
