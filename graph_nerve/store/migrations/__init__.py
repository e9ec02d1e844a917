"""All that reads an older format of the store."""
