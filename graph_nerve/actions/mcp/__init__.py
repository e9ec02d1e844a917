"""MCP servers: connecting, logging in, and their tools as actions."""
