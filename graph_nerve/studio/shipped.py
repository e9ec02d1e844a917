"""The shipped tasklets, each under its name, for the checkout's `langgraph.json`."""

from graph_nerve.runs.start import compile
from graph_nerve.spec.locate import SHIPPED

globals().update({folder.name: compile(folder) for folder in SHIPPED.glob("[!._]*")})
