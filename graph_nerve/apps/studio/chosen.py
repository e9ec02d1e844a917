"""The tasklet that `graph-nerve studio` was given."""

import json
import os

from graph_nerve.apps.studio import ORDER
from graph_nerve.runner.start import compile

graph = compile(**json.loads(os.environ.pop(ORDER)))  # Popped: commands would inherit secrets.
