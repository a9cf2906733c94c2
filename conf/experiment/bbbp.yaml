# @package _global_
# Which molecules pass the blood-brain barrier. docs/graphs.md has its figures.
defaults:
  - override /datamodule: graph
  - override /model: dense_gin

datamodule:
  source: ${data_dir}/ogbg_molbbbp
