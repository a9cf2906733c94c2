"""Files, objects in memory and synthetic data, turned into tables. Internal."""
