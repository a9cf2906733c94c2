"""The parts of `SequenceDataModule`: its options, its events, and the batches made of them."""
