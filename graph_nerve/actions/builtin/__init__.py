"""The built-in namespaces, one file each."""
