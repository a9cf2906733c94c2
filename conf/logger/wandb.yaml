# Weights & Biases. Needs the wandb extra.
wandb:
  _target_: lightning.pytorch.loggers.WandbLogger
  save_dir: ${hydra:runtime.output_dir}
  project: ${oc.env:WANDB_PROJECT,freshbatch}
  entity: null
  name: null
  group: null
  offline: false
