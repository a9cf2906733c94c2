"""What every DataModule is built on: the base class, loaders, resuming, samplers and splits."""
