"""What every part of one run shares: its stored configuration and its live context."""
