# EASE, a closed-form item-to-item model, for any user-item DataModule. It is solved in one step.
_target_: freshbatch.models.EASE
l2: 50.0
max_bytes: 8589934592 # solving takes 12 bytes for each pair of items
k: [10, 20]
top_k: 10
