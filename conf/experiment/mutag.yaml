# @package _global_
# Ten folds of MUTAG. docs/graphs.md has its figures.
defaults:
  - override /datamodule: graph
  - override /model: dense_gin

datamodule:
  source: ${data_dir}/tu/MUTAG.zip
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      datamodule.fold: range(10)
