defaults:
  - _self_
  - datamodule: bpr
  # A file in model/ with the DataModule's name picks its default model; model=x overrides it.
  - optional model: ${datamodule}
  - callbacks: null # one of conf/callbacks, or several: 'callbacks=[lr_monitor,model_checkpoint]'
  - logger: null # csv, tensorboard, wandb or mlflow, beside the CSV log that every run has
  - experiment: null # a file that sets any of the above and below
  - search: null # search=bpr and so on tune a task with Optuna; see docs/sweeps.md

seed: 0 # seeds the model's initial weights, the shuffle and the negatives

# The validation metric that picks the best checkpoint and stops training early.
# Each DataModule's file sets it.
monitor: val/loss
mode: min
auto_monitor: false # true replaces val/loss by the metric that the model names as its `monitor`
patience: 5 # validations without improvement; null never stops early
min_delta: 0.0 # the least change that counts as an improvement

# A checkpoint to resume from, or with fit=false to test. Its run's config is restored too.
ckpt_path: null
init_from: null # a checkpoint whose weights and config start a new run, as on next week's data
fit: true
refit: false # true then trains again on all the data, and predicts with that model
test: true # false skips the test set; with fit=false too, the run only predicts
predictions: null # a file to write the tested model's predictions to
export: null # a folder to write the ids and their vectors to

# What to answer in `predictions`. Each is an id, a list of ids or a file; see docs/serving.md.
query:
  users: null # recommenders; null is all the users of the source
  items: null # the only items to recommend
  exclude: null
  similar_to: null # items whose nearest items to list, in place of users
  heads: null # links
  relations: null
  texts: null # retrievers
  k: null # null is the model's top_k, or 10

baseline: null # a model that needs no training, tested beside yours
strong_baselines: auto # EASE and ALS beside a recommender: true, false, or auto if they are quick

plots: auto # true, false, or auto, which draws them if the plot extra is installed
tensorboard: false # true logs for TensorBoard beside the CSV log
tags: null # any labels for the run, which its loggers get with the rest of the config
data_dir: data # the folder in which the experiments look for their data

trainer: # any other Trainer argument can be set too: trainer.precision=bf16-mixed
  _target_: lightning.pytorch.Trainer
  max_epochs: 50
  accelerator: auto
  devices: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 1 # the models log per epoch only
  enable_checkpointing: true
  enable_progress_bar: true
  enable_model_summary: false
  logger:
    _target_: lightning.pytorch.loggers.CSVLogger
    save_dir: ${hydra:runtime.output_dir}
    name: ""
    version: log

hydra:
  job:
    name: train
  run:
    # The name includes microseconds, so that runs started together do not share a folder.
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  hydra_logging: # Hydra's own log is silenced, because a sweep reports its trials itself
    root:
      level: ERROR
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
