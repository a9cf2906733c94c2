# The options for negatives that datamodule=bpr and datamodule=observation share.
negatives: uniform # or popularity, hard
popularity_exponent: 0.75
item_weights: null
num_candidates: 8 # candidates that the model scores for each hard negative
distinct: false
skip_full_users: false
resample_every: 1 # 0 keeps the first negatives for ever
reuse_order: false
order: null
