"""The tasklet that `graph-nerve studio` was given."""

import json
import os

from graph_nerve.runs.start import compile
from graph_nerve.studio import OPTIONS_VARIABLE

# The variable is removed, or the commands that actions run would inherit its secrets.
_options = json.loads(os.environ.pop(OPTIONS_VARIABLE))
graph = compile(**_options)
