# @package _global_
# Shuffled batches of an item set's columns. docs/itemsets.md describes every option.
monitor: val/accuracy
mode: max

datamodule:
  _target_: freshbatch.ItemSetDataModule
  source: null # a .npz file, or a folder or mapping of them; null is synthetic data
  batch_size: 256
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  split: random # or none; a source that is already split keeps its split
  val_size: 0.1
  test_size: 0.1
  split_seed: 0

  eval_batch_size: null
  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  chunk_size: null
  backend: auto
