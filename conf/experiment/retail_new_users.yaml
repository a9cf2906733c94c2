# @package _global_
# Unseen users of Online Retail, beside the baselines. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: mf

datamodule:
  source: ${data_dir}/online_retail/interactions.csv.xz
  split: users
strong_baselines: true
