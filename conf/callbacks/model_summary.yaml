# Prints the model's layers and their sizes.
model_summary:
  _target_: lightning.pytorch.callbacks.ModelSummary
  max_depth: 1
