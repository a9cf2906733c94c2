# @package _global_
# Node classification on Cora. docs/neighbors.md has its figures.
defaults:
  - override /datamodule: neighbor
  - override /model: sage

datamodule:
  source: ${data_dir}/cora.npz
