# @package _global_
# NeuMF on Online Retail. docs/benchmarks.md has its figures.
defaults:
  - override /datamodule: observation
  - override /model: neumf

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
