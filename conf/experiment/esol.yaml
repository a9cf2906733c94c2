# @package _global_
# The solubility of molecules. docs/graphs.md has its figures.
defaults:
  - override /datamodule: graph
  - override /model: dense_gin

datamodule:
  source: ${data_dir}/ogbg_molesol
