# @package _global_
# LightGCN on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: lightgcn

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
