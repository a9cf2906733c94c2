# @package _global_
# BPR with hard negatives on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: mf

datamodule:
  source: ${data_dir}/online_retail/split
  negatives: hard
strong_baselines: false
