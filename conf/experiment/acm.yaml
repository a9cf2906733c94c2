# @package _global_
# Node classification on ACM. docs/neighbors.md has its figures.
defaults:
  - override /datamodule: neighbor
  - override /model: sage

datamodule:
  source: ${data_dir}/acm.npz
