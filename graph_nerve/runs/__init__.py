"""Starting, resuming and forking stored runs."""
