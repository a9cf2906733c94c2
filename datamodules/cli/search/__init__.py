"""A Hydra sweeper that calls Optuna, prunes, and goes on where it was cut off."""
