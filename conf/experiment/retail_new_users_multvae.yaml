# @package _global_
# Mult-VAE for unseen users of Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: user_batch
  - override /model: multvae

datamodule:
  source: ${data_dir}/online_retail/interactions.csv.xz
  split: users
strong_baselines: false
