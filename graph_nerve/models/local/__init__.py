"""The embedded llama.cpp engine and its weights."""
