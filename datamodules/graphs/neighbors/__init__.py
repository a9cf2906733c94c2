"""The parts of `NeighborDataModule`."""
