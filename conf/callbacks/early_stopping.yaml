# Lightning's own callback with its further options, in place of the built-in one.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: ${monitor}
  mode: ${mode}
  patience: ${patience}
  min_delta: ${min_delta}
  stopping_threshold: null
  divergence_threshold: null
