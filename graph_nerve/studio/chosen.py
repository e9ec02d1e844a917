"""The tasklet that `graph-nerve studio` was given."""

import json
import os

from graph_nerve.runs.start import compile
from graph_nerve.studio import OPTIONS_VARIABLE

graph = compile(
    **json.loads(os.environ.pop(OPTIONS_VARIABLE))
)  # Popped: commands would inherit secrets.
