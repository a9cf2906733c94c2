# @package _global_
# A pretrained retriever of titles. docs/fever.md has its figures.
defaults:
  - override /datamodule: fever
  - override /model: bi_encoder

datamodule:
  source: ${data_dir}/fever
  layout: shared
  num_negatives: 64
  batch_size: 32
  eval_candidates: null
model:
  lr: 5.0e-05
