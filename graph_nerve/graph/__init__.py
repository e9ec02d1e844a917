"""The LangGraph graph of a tasklet."""
