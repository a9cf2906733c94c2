"""Reads tables of edges, for link prediction and for sampled neighbourhoods."""
