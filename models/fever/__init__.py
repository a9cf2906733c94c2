"""Evidence retrievers, the verdict classifier and their metrics."""
