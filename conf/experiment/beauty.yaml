# @package _global_
# SASRec on Amazon Beauty. docs/sequences.md has its figures.
defaults:
  - override /datamodule: sequence
  - override /model: sasrec

datamodule:
  source: ${data_dir}/beauty/interactions.txt.xz
