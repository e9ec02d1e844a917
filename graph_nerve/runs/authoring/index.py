"""Building the indexes of a tasklet or workflow ahead of a run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

from graph_nerve.actions.factory import ActionFactory
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Event
from graph_nerve.models.run_models import expand_aliases
from graph_nerve.runs.options import Options, unstored_context
from graph_nerve.spec.tasklet import Toolbox
from graph_nerve.spec.workflow import Runnable, parts_of


def build_indexes(
    definition: Runnable,
    variables: Mapping[str, str],
    embedder: str | None,
    listener: Callable[[Event], object],
    progress: Callable[[int, int], None],
) -> Iterator[str]:
    """Brings each index up to date, and yields a line that describes it."""
    definition = expand_aliases(definition)
    boxes = [box for box in parts_of(definition) if isinstance(box, Toolbox) and box.rag]
    if not boxes:
        raise UsageError(f"{definition.name} has nothing to index: give it a 'rag' section")
    options = Options(variables=variables, on_event=listener, settings={"embedder": embedder})
    with closing(unstored_context(definition, options)) as run:
        for box in boxes:
            factory = ActionFactory(box, run, run.variables, None, run.processes)
            index = factory.retriever.open(progress)
            yield f"{box.name}: {len(index):,} passages, {index.embedded:,} of them newly embedded"
