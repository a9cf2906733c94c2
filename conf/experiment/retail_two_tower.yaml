# @package _global_
# Two towers on pairs of Online Retail. docs/features.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: two_tower

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
