# @package _global_
# An Optuna search for dense_gin, dense_gcn and graph_transformer. Needs the sweep extra.
defaults:
  - /shared/search
  - override /datamodule: graph
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    params:
      model.lr: tag(log, interval(0.0005, 0.02))
      model.dim: choice(16, 32, 64)
      model.num_layers: choice(2, 3, 4)
      datamodule.batch_size: choice(32, 64, 128)
