# @package _global_
# Ranks the titles for all claims, into pages.jsonl. docs/fever.md has its figures.
defaults:
  - override /datamodule: fever
  - override /model: shared_tower

datamodule:
  source: ${data_dir}/fever
  predict_split: all
predictions: pages.jsonl
