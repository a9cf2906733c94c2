# @package _global_
# BPR on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: mf

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
