# @package _global_
# Two towers on Amazon CDs. docs/features.md has its figures.
defaults:
  - override /datamodule: user_batch
  - override /model: two_tower

datamodule:
  source: ${data_dir}/amazon_cds
  batch_size: 2048
model:
  lr_decay: 0.9
trainer:
  max_epochs: 16
strong_baselines: false
