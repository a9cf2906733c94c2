# The most popular items for everyone, for any user-item DataModule. It needs no training.
_target_: freshbatch.models.Popularity
k: [10, 20]
top_k: 10
