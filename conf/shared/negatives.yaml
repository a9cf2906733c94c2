# The options for negatives that datamodule=bpr and datamodule=observation share.
negatives: uniform # or popularity, hard; with layout=shared also in_batch, mixed
popularity_exponent: 0.75
item_weights: null
num_candidates: 8 # candidates that the model scores for each hard negative
dislike_share: 0.0 # the share of negatives that are taken from a user's own dislikes
weight_column: null # a column of weights for the pairs, or value; batches then have a fourth field
distinct: false
skip_full_users: false
resample_every: 1 # 0 keeps the first negatives for ever
reuse_order: false
order: null
