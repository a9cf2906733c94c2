# @package _global_
# ComplEx on CoDEx-S. docs/links.md has its figures.
defaults:
  - override /datamodule: link
  - override /model: complex

datamodule:
  source: ${data_dir}/codex-s
