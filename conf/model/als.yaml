# Alternating least squares, for any user-item DataModule. It is solved in one step.
_target_: freshbatch.models.ALS
dim: 256
l2: 50.0
alpha: 10.0 # a pair counts 1 + alpha * its weight or value times as much as an absent one
iterations: 10
steps: 3 # of conjugate gradients, for each vector in each iteration
k: [10, 20]
top_k: 10
