# A transformer over the latest items, for datamodule=sequence.
_target_: freshbatch.models.SASRec
dim: 64
layers: 1
heads: 2
dropout: 0.4
max_length: ${oc.select:datamodule.max_length,50}
objective: ${oc.select:datamodule.objective,next}
temperature: null # a number scores by the cosine over it, in place of the dot product
lr: 0.003
lr_decay: 0.95 # per epoch
k: [10, 20]
top_k: 10
