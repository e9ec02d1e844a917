"""Batches: one stored job, with a run for each row of a table or each file of a folder.

`plan` reads the input and stores it as a `Batch`. `local` runs its rows, and `queued` sends them
to workers. Nothing here prints.
"""
