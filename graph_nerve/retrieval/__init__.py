"""Embedders, and a stored index of passages."""
