"""The graph-nerve command."""
