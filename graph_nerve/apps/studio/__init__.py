"""Graphs for `langgraph dev`, the server behind LangGraph Studio."""

ORDER = "GRAPH_NERVE_STUDIO"
"""The variable in which `graph-nerve studio` hands `compile`'s arguments to the server."""
