# @package _global_
# EASE on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: ease

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
