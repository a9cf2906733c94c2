# @package _global_
# Verdicts with their evidence sentences, for datamodule=fever.
model:
  _target_: freshbatch.models.VerdictClassifier
  dim: 64
  lr: 0.005
  lr_decay: 0.9 # per epoch

datamodule:
  task: verify
  negatives: top # as retrieved, which is what evaluation shows
  mine_from: candidates
  eval_candidates: 20

monitor: val/fever_score
baseline: null
