"""Networks for dense padded graphs."""
