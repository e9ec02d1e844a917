"""What touches the machine: threads, processes, files, the data folder and the network."""
