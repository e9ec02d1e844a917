"""Executing a stored run, with what its caller brings to it."""
