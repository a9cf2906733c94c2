"""FEVER and BEIR files, turned into claims, evidence, features and candidate lists. Internal."""
