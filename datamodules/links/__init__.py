"""Link prediction on plain graphs, typed graphs and knowledge graphs."""
