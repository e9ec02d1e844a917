"""The interactive chat: its loop, its input line and its view."""
