# @package _global_
# BPR with sparse updates on Online Retail. docs/training-speed.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: mf

datamodule:
  source: ${data_dir}/online_retail/split
strong_baselines: false
model:
  sparse: true
