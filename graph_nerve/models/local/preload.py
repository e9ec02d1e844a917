"""Starting the engine early, so that it loads its weights while Python imports the rest."""

from contextlib import suppress

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.settings import UNCHOSEN, Settings
from graph_nerve.models.generators import choose_generator, parse_generator
from graph_nerve.spec.workflow import Runnable


def preload(tasklet: Runnable, generator: str | None, context_window: str | None) -> None:
    """Starts the engine if the tasklet will use it, and its weights need no fetching."""
    if tasklet.kind != "tasklet":  # A workflow's stages may never ask that model.
        return
    with suppress(GraphNerveError, ImportError, OSError):  # The run reports whatever is wrong.
        chosen = parse_generator(choose_generator(tasklet, generator))
        if chosen.provider.client != "local":
            return
        from graph_nerve.models.local.default import remembered_default
        from graph_nerve.models.local.engine import start_engine
        from graph_nerve.models.local.weights import find_ready_file

        if chosen.text == UNCHOSEN:
            chosen = parse_generator(remembered_default() or UNCHOSEN)
        if weights := find_ready_file(chosen.model):
            window = Settings().update(context_window=context_window).context_window
            start_engine(weights, window or chosen.provider.context_window)
