"""Building the indexes of a tasklet or workflow ahead of a run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Event
from graph_nerve.core.settings import Settings
from graph_nerve.graph.assemble import Assembler
from graph_nerve.graph.session import Session
from graph_nerve.runner.options import loose_inputs
from graph_nerve.spec.tasklet import Toolbox
from graph_nerve.spec.workflow import Runnable, parts_of
from graph_nerve.tools.maker import Maker


def build_indexes(
    definition: Runnable,
    variables: Mapping[str, str],
    embedder: str | None,
    listener: Callable[[Event], object],
    progress: Callable[[int, int], None],
) -> Iterator[str]:
    """A line about each index, once it is up to date."""
    boxes = [box for box in parts_of(definition) if isinstance(box, Toolbox) and box.rag]
    if not boxes:
        raise UsageError(f"{definition.name} has nothing to index: give it a 'rag' section")
    inputs, settings = loose_inputs(definition, variables), Settings(embedder=embedder)
    with closing(Session(settings, definition.limits, inputs, listener=listener)) as session:
        supplies = Assembler(session, generator="").supplies("", pinned=False)
        for box in boxes:
            index = Maker(box, supplies).library.open(progress)
            yield f"{box.name}: {len(index):,} passages, {index.embedded:,} of them newly embedded"
