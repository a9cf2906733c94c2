# @package _global_
# A graph auto-encoder on Cora's citations. docs/links.md has its figures.
defaults:
  - override /datamodule: link
  - override /model: gae

datamodule:
  source: ${data_dir}/cora.cites
