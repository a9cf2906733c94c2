_target_: models.DotProduct
dim: 32
