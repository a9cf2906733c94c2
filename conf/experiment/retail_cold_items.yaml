# @package _global_
# Unseen items of Online Retail, by their titles. docs/features.md has its figures.
defaults:
  - override /datamodule: bpr
  - override /model: two_tower

datamodule:
  source: ${data_dir}/online_retail/interactions.csv.xz
  split: items
  item_features: ${data_dir}/online_retail/items.csv.xz
strong_baselines: false
