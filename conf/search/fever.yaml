# @package _global_
# An Optuna search for shared_tower, clsm and verdict. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: fever
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.0005, 0.05))
      model.vector_lr: tag(log, interval(0.0005, 0.01))
      model.scale: tag(log, interval(5.0, 30.0))
      datamodule.num_candidates: choice(5, 10, 20)
