"""Serving tasklets to other programs, over MCP and over OpenAI's chat API."""
