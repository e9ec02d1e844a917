"""`doctor`: the settings with their sources, and whether a run could work with them."""
