# Keeps every epoch's checkpoint beside best.ckpt and last.ckpt, or with a monitor the best few.
model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${hydra:runtime.output_dir}/checkpoints/epochs
  filename: "{epoch}"
  monitor: null
  mode: ${mode}
  save_top_k: -1
  every_n_epochs: 1
