# @package _global_
# A pretrained Hugging Face encoder that gives verdicts, for datamodule=fever. Needs the hf extra.
model:
  _target_: freshbatch.models.CrossEncoder
  name: cross-encoder/ms-marco-MiniLM-L6-v2 # or a folder
  max_length: 128 # tokens of a claim and a sentence together
  lr: 7.0e-5
  lr_decay: 0.5 # per epoch

datamodule:
  task: verify
  with_text: true
  batch_size: 16
  negatives: top
  num_candidates: 3
  eval_candidates: 5

trainer:
  max_epochs: 2

monitor: val/fever_score
baseline: null

hydra:
  job_logging:
    loggers: # the Hugging Face Hub's client would otherwise log each request
      httpx: { level: WARNING }
      httpx2: { level: WARNING }
