defaults:
  - datamodule: bpr # found in freshbatch, by the search path below
  - model: dot_product
  - _self_

max_epochs: 2

hydra:
  searchpath: [pkg://freshbatch.conf]
