"""Events, runs and graphs as text and as HTML, for the terminal and for notebooks."""
