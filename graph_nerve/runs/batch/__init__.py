"""Batches: one stored run for each row of a table, or for each file of a folder."""
