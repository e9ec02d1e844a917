"""Requests to a server that the author or the operator has chosen."""
