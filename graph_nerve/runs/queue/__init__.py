"""Runs that are submitted to workers."""
