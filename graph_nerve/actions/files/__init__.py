"""What the `filesystem` namespace does with files: read, edit and search them."""
