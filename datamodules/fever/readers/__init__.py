"""One reader for each kind of file in a source. `fever/read.py` calls them in turn."""
