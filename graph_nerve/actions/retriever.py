"""Searching the documents of a tasklet or package, and answering a `query` action from them."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from graph_nerve.actions.action import Args, CallContext, Handler
from graph_nerve.actions.credentials import holds_credentials
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.actions.workspace import Workspace
from graph_nerve.context.run import RunContext
from graph_nerve.core.outcome import Outcome, Refusal, failure
from graph_nerve.core.parts import SMALLEST_PART, Part, PartTooLong, Source, read_in_parts
from graph_nerve.core.text import count_tokens
from graph_nerve.core.variables import Variables
from graph_nerve.machine.paths import real_path
from graph_nerve.retrieval.passages import Passage
from graph_nerve.spec.action import Query
from graph_nerve.spec.references import fill
from graph_nerve.spec.tasklet import Toolbox

if TYPE_CHECKING:
    from graph_nerve.retrieval.index import Index

_QUIET_SECONDS = 10
_PLACEHOLDER = re.compile(r"\{(context_str|context_msg|query_str|existing_answer)\}")
_NO_ROOM = "The question and the template leave no room for passages: ask in fewer words."
_FRAMING = 100  # The tokens that a chat template adds.


@dataclass
class Retriever:
    """Searches the documents of one tasklet or package."""

    owner: Toolbox
    run: RunContext
    variables: Variables
    sandbox: Sandbox | None
    processes: ExitStack
    _last_report: float = field(default_factory=time.monotonic)

    def open(self, progress: Callable[[int, int], None]) -> "Index":
        """Brings the index up to date, and opens it."""
        from graph_nerve.retrieval.index import open_index

        rag = self.owner.rag
        run = self.run
        sandbox = self.sandbox
        assert rag
        source = fill(rag.source_path, self.variables)
        working_folder = run.config.working_folder
        from_outside = replace(self.variables, settings={}).values()
        if source in from_outside and "://" not in source:
            # A path that the user gave is relative to the working folder, not the tasklet's.
            source = str(real_path(working_folder, source))
        rag = rag.model_copy(update={"source_path": source})
        workspace = Workspace(working_folder, (self.owner.folder,), sandbox=sandbox)
        if sandbox:
            rag = rag.model_copy(update={"data_path": None})  # No action can reach the default.
            if "://" in source:
                sandbox.require_network(source)
        index = open_index(
            rag,
            self.owner.folder,
            run.settings.embedder,
            notify=run.warn,
            progress=progress,
            stop=run.stop,
            mask=run.mask,
            why_hidden=lambda path: None if "://" in source else _why_hidden(workspace, path),
        )
        self.processes.callback(index.close)
        return index

    @cached_property
    def index(self) -> "Index":
        return self.open(self._report_progress)

    def search(self, query: str, top_k: int | None) -> list[Passage]:
        assert self.owner.rag
        return self.index.search(query, top_k or self.owner.rag.top_k)

    def _report_progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_report > _QUIET_SECONDS:
            self._last_report = time.monotonic()
            self.run.warn(f"still indexing, at {done:,} of {total:,} passages")


def _why_hidden(workspace: Workspace, path: Path) -> str | None:
    real = real_path(path)
    if why := workspace.why_hidden(real):
        return why
    if any(map(holds_credentials, {path, real})):
        return "named like a file of keys or passwords"
    return None


def format_passage(passage: Passage) -> str:
    return f"[{passage.source}]\n{passage.text}"


def query_handler(spec: Query, retriever: Retriever) -> Handler:
    """Returns a handler that answers from the first passages, and refines with each later pack."""

    def handler(args: Args, context: CallContext) -> Outcome:
        question = args["payload"]
        found = retriever.search(question, spec.top_k)
        if not found:
            return failure("Nothing was found.")
        ask_model = context.ask_model
        assert ask_model

        def template_for(answer: str | None) -> str:
            return spec.template if answer is None else spec.refine_template

        def room(answer: str | None) -> int:
            template = template_for(answer)
            fixed = count_tokens(_fill_template(template, question, answer or "", "")) + _FRAMING
            tokens = (context.request_tokens - fixed) // template.count("{context_")
            if tokens < SMALLEST_PART:
                raise Refusal(_NO_ROOM)
            return tokens

        def refine(answer: str | None, part: Part) -> str:
            pack = "\n\n".join(f"{piece.header}\n{piece.text}".strip() for piece in part.pieces)
            reply = ask_model(_fill_template(template_for(answer), question, answer or "", pack))
            return reply.strip() or answer or ""

        texts = [format_passage(passage) if spec.sources else passage.text for passage in found]
        try:
            answer = read_in_parts(map(Source, texts), None, room, refine)
        except PartTooLong:
            raise Refusal(_NO_ROOM) from None
        return Outcome(content=answer) if answer else failure("The model wrote no answer.")

    return handler


def _fill_template(template: str, question: str, answer: str, pack: str) -> str:
    """Fills the template in one pass, so that braces in a passage or a question stay text."""
    values = {"query_str": question, "existing_answer": answer}
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], pack), template)
