"""User-item data: BPR triples, observations and user batches."""
