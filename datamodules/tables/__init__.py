"""Host-side tables and their splits. Internal."""
