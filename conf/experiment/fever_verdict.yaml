# @package _global_
# Verdicts from the pages of experiment=fever_pages. docs/fever.md has its figures.
defaults:
  - override /datamodule: fever
  - override /model: verdict

datamodule:
  source: ${data_dir}/fever
  candidates: pages.jsonl
