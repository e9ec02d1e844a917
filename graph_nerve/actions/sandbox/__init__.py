"""The sandbox: what it allows, and the Linux features that enforce that."""
