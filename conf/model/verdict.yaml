# @package _global_
# A classifier that gives each claim a verdict and its evidence sentences, for datamodule=fever.
model:
  _target_: freshbatch.models.VerdictClassifier
  dim: 64
  lr: 0.005
  lr_decay: 0.9 # per epoch

datamodule:
  task: verify
  negatives: top # train on the top retrieved sentences, because evaluation uses those too
  mine_from: candidates
  eval_candidates: 20

monitor: val/fever_score
baseline: null
