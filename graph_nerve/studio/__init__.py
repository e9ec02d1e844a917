"""Graphs for `langgraph dev`, the server behind LangGraph Studio."""

OPTIONS_VARIABLE = "GRAPH_NERVE_STUDIO"
"""The variable in which `graph-nerve studio` hands `compile`'s arguments to the server."""
