"""What freshbatch is measured against. Nothing here imports it, as the peers lack it."""
