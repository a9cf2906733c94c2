# @package _global_
# Two towers on user batches of Online Retail. docs/features.md has its figures.
defaults:
  - override /datamodule: user_batch
  - override /model: two_tower

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
