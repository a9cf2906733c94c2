# @package _global_
# The same retriever beside BM25. docs/fever.md has its figures.
defaults:
  - override /datamodule: fever
  - override /model: shared_tower

datamodule:
  source: ${data_dir}/fever
  lexical: bm25
