# Optuna's TPESampler does the work of its former MOTPESampler.
defaults: [tpe]
