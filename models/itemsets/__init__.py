"""A classifier for item sets."""
