"""The tasklet format: schema, loading, variables and diagnostics."""
