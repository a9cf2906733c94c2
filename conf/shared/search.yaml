# @package _global_
# The settings that all searches share. The command removes from the search space the options that
# the chosen model lacks.
hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 20
    n_jobs: 4 # trials proposed at a time, which is also the most that can run in parallel
    sampler:
      seed: 0
      n_startup_trials: 8 # drawn at random, before TPE takes over
