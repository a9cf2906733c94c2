# @package _global_
# ALS on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: als

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
