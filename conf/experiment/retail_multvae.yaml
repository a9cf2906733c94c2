# @package _global_
# Mult-VAE on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: user_batch
  - override /model: multvae

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
