# @package _global_
# Popularity on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: popularity

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
