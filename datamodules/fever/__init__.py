"""Claims and their evidence, in the formats of FEVER and BEIR."""
