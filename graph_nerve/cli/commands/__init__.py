"""The commands, grouped by idea."""
