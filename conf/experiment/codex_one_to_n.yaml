# @package _global_
# ComplEx against all entities on CoDEx-S. docs/links.md has its figures.
defaults:
  - override /datamodule: link
  - override /model: complex

datamodule:
  source: ${data_dir}/codex-s
  layout: one_to_n
  batch_size: 256
model:
  dim: 512
  n3: 0.01
  lr: 0.01
  lr_decay: 0.85
trainer:
  max_epochs: 12
