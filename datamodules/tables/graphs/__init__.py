"""Graphs packed into ragged tables, and the dense batches that are cut from them. Internal."""
