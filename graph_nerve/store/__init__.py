"""Stored runs: their events, checkpoints and files."""
