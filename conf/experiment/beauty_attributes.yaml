# @package _global_
# SASRec with the items' attributes on Amazon Beauty. docs/sequences.md has its figures.
defaults:
  - override /datamodule: sequence
  - override /model: sasrec

datamodule:
  source: ${data_dir}/beauty/interactions.txt.xz
  item_features: ${data_dir}/beauty/item2attributes.json.xz
  batch_size: 256
  max_length: 20
model:
  dim: 128
  layers: 2
  dropout: 0.1
  id_dropout: 0.35
  lr_decay: 0.88
trainer:
  max_epochs: 20
