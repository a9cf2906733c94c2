# @package _global_
# Verdicts from the pages of experiment=fever_pages. docs/fever.md has its figures.
defaults:
  - override /datamodule: fever
  - override /model: cross_encoder

datamodule:
  source: ${data_dir}/fever
  candidates: pages.jsonl
trainer:
  max_epochs: 1
