"""What the graph needs to go on with the runs and threads of earlier formats."""
