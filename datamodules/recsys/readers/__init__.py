"""One reader for each form that user-item data comes in. `recsys/read.py` chooses among them."""
