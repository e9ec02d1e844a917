"""The worker: it takes queued runs from Temporal and carries them out."""
