# Needs the cmaes package.
_target_: optuna.samplers.CmaEsSampler
seed: null
