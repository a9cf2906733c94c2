# Every run has this log. Choosing it lets you set its options.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${hydra:runtime.output_dir}
  name: ""
  version: log
