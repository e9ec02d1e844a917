"""A tasklet's Python actions. They run in a process of their own, as commands do."""
