"""Ways to see and serve a run: the report, notebooks and Studio."""
