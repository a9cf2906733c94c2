# A transformer over the latest items, for datamodule=sequence.
_target_: freshbatch.models.SASRec
dim: 64
layers: 1
heads: 2
dropout: 0.3
id_dropout: 0.0 # how often training hides the id of an item that has features
max_length: ${oc.select:datamodule.max_length,50}
objective: ${oc.select:datamodule.objective,next}
temperature: 0.1 # scores are cosines over it; null gives dot products
lr: 0.003
lr_decay: 0.9 # per epoch
k: [10, 20]
top_k: 10
