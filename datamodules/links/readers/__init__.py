"""One reader for each form that edges come in. `links/read.py` chooses among them."""
