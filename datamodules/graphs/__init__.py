"""Data sets of many small graphs, in dense padded batches."""
