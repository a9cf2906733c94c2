# @package _global_
# Ten folds of PROTEINS. docs/graphs.md has its figures.
defaults:
  - override /datamodule: graph
  - override /model: dense_gin

datamodule:
  source: ${data_dir}/tu/PROTEINS.zip
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      datamodule.fold: range(10)
