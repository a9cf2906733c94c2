# A search with Optuna. docs/sweeps.md describes the options.
defaults:
  - sampler: tpe
  - _self_

_target_: hydra_plugins.freshbatch.OptunaSweeper
_recursive_: false
n_trials: 20
n_jobs: 2 # trials proposed at a time, which is also the most that can run in parallel
direction: null # minimize or maximize; null follows `mode`
storage: null # a database that keeps the study, such as sqlite:///study.db
study_name: null

prune: true # stops a trial that falls behind those that have finished
pruning:
  top: 0.25 # it must keep up with this share of them; 0.5 is their median, and 0 their best
  grace: 0.15 # it first gets this share of their usual number of validations, and at least two
  min_trials: 4 # nothing is pruned until this many have finished

params: null # each key with its range, as on the command line
search_space: null # the same as {key: {type: float, low: 0, high: 1, log: false}}
custom_search_space: null # a function(config, trial) that suggests further values
max_failure_rate: 1.0 # not read: a failed trial never ends a search
