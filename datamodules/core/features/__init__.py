"""Reads and encodes the features of users, items and nodes."""
