"""One reader for each form that graphs come in. `graphs/read.py` chooses among them."""
