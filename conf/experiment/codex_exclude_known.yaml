# @package _global_
# ComplEx on CoDEx-S, with and without training edges among its negatives. docs/links.md has its figures.
defaults:
  - override /datamodule: link
  - override /model: complex

datamodule:
  source: ${data_dir}/codex-s
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      datamodule.exclude_known: true,false
