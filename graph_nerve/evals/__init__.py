"""Measuring whether a tasklet works, and on which model."""
