# Its search space is that of the sweeper.
_target_: optuna.samplers.GridSampler
seed: null
