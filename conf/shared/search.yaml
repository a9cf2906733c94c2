# @package _global_
# What the searches share. The command sets the direction from `mode`, and leaves out of a space
# the options that the chosen model lacks.
hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 20
    n_jobs: 4 # trials drawn at a time, and so the most that a launcher can run side by side
    sampler:
      seed: 0
      n_startup_trials: 8 # drawn at random, before TPE takes over
