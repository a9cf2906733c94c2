# @package _global_
# A pretrained Hugging Face encoder, for datamodule=fever. Needs the hf extra.
model:
  _target_: freshbatch.models.BiEncoder
  name: sentence-transformers/all-MiniLM-L6-v2 # or a folder
  loss: softmax
  scale: 20.0
  lr: 2.0e-5
  lr_decay: 1.0

datamodule:
  features: hf
  tokenizer: ${model.name}
  batch_size: 16
  negatives: candidates
  eval_candidates: 20

trainer:
  max_epochs: 1

hydra:
  job_logging:
    loggers: # the Hugging Face Hub's client would otherwise log each request
      httpx: { level: WARNING }
      httpx2: { level: WARNING }
