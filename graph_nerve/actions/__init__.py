"""Actions: what a model can call."""
