"""The tasklet that `graph-nerve studio` was given."""

import json
import os

from graph_nerve.apps.studio import OPTIONS_VARIABLE
from graph_nerve.runner.start import compile

graph = compile(
    **json.loads(os.environ.pop(OPTIONS_VARIABLE))
)  # Popped: commands would inherit secrets.
