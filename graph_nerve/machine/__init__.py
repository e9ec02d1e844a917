"""What touches the machine: threads, paths, the data folder and the network."""
