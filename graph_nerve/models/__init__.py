"""Generator strings, provider clients and their faults."""
