"""The built-in namespaces, one file each. Each lists its `ACTIONS`."""
