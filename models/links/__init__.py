"""Link predictors and their metrics."""
