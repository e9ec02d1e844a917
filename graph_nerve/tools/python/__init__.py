"""Python tools named in a tasklet. They run in a process of their own, as commands do."""
