"""Hydra configs, found as `pkg://freshbatch.conf`."""
