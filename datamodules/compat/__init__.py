"""Every use of a private name of Lightning or Hydra, each with a fallback."""
