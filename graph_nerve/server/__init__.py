"""Serving tasklets to other programs, over MCP, OpenAI's chat API and the runs API."""
