# What the DataModules with negatives per pair share.
distinct: false
skip_full_users: false
resample_every: 1 # 0 keeps the first negatives for ever
reuse_order: false
order: null
