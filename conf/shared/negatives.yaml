# What the DataModules with negatives per pair share.
negatives: uniform # or popularity, hard
popularity_exponent: 0.75
item_weights: null
num_candidates: 8 # per hard negative
distinct: false
skip_full_users: false
resample_every: 1 # 0 keeps the first negatives for ever
reuse_order: false
order: null
