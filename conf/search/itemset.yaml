# @package _global_
# An Optuna search for item_classifier. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: itemset
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.0005, 0.05))
      model.hidden: choice(32, 64, 128, 256)
      datamodule.batch_size: choice(64, 128, 256)
