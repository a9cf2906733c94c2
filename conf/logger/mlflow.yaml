# Needs the mlflow extra.
mlflow:
  _target_: lightning.pytorch.loggers.MLFlowLogger
  tracking_uri: ${oc.env:MLFLOW_TRACKING_URI,"sqlite:///${hydra:runtime.cwd}/mlflow.db"}
  experiment_name: ${oc.env:MLFLOW_EXPERIMENT_NAME,freshbatch}
  run_name: null
