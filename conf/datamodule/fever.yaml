# @package _global_
# Claims with gold evidence and hard negatives. docs/fever.md describes every option.
monitor: val/ndcg@10
mode: max
patience: 3
min_delta: 0.001

trainer:
  max_epochs: 8

baseline:
  name: lexical
  model:
    _target_: freshbatch.models.retriever.LexicalBaseline

datamodule:
  _target_: freshbatch.FeverDataModule
  # A folder, {train:a.jsonl,pages:wiki-pages.zip}, a table of text pairs or fever.
  source: null # null is synthetic data
  batch_size: 64
  shuffle: true
  drop_last: false
  seed: ${oc.select:seed,0}
  device: null # null uses the Trainer's device
  storage: auto # where the data is kept: auto, device, or host if it is too large for the device

  task: retrieve # model=verdict sets verify
  candidates: null # a file of each claim's retrieved evidence, such as a retriever's predictions
  evidence: null # title, text or sentence; null means title, or sentence if the task is verify
  features: trigrams # or hashed, or hf with a tokenizer
  tokenizer: null
  max_vocab: 30000
  ids: null # a checkpoint whose vocabulary to keep; init_from sets it
  max_length: 128

  num_candidates: 10
  max_positives: 4
  layout: grouped # or pairs, or shared, which has one pool of negatives for the whole batch
  num_negatives: 128 # the size of that pool
  one_hot: false
  with_text: false # true puts the strings into the batch too, as batch.claim.text

  negatives: mined # or uniform, candidates, top, mixed; with layout=shared also popularity, in_batch
  popularity_exponent: 0.75
  # The share of negatives from the candidate list or the mined pool; null is 0.5 for mixed, else 1.
  hard_fraction: null
  mine_from: corpus # or candidates, whose cost does not grow with the corpus
  pool_size: 30
  resample_every: 1

  lexical: auto # what makes candidate lists: tfidf or bm25; auto takes bm25 for a large corpus
  candidate_depth: 50
  eval_candidates: null # null ranks the whole corpus; 20 ranks the top 20 of each candidate list
  eval_layout: grouped # or pairs, for a model of your own
  eval_batch_size: null
  predict_split: null # train, val, test or all; null is test

  split: random # for claims that come unsplit
  val_size: 0.1
  test_size: 0.1
  split_seed: 0

  strict: false # true makes it an error if gold evidence or a candidate is not in the corpus
  cache: true # docs/cache-and-limits.md describes the cache and the size limits below
  max_line_bytes: 16777216
  max_unpacked_bytes: null # of a compressed file; null is 100 times its size, and at least 256 MiB
  max_batch_bytes: 8589934592
  chunk_size: null
  backend: auto
