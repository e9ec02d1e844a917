"""The three call formats. Each implements `CallFormat`, from `base`."""
