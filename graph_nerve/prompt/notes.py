"""Asking the model about each part of a long input, and collecting its answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from graph_nerve.actions.arguments import find_mismatch, parse_json
from graph_nerve.core.errors import SetupError
from graph_nerve.core.events import Notice
from graph_nerve.core.found import merge, schema_for_part, without_entries
from graph_nerve.core.parts import SMALLEST_PART, Part, PartTooLong, Source, read_in_parts
from graph_nerve.core.schemas import Schema, inline_refs
from graph_nerve.core.text import as_text, count_tokens
from graph_nerve.models.faults import ProviderFault
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.formats.choice import format_without_actions
from graph_nerve.prompt.render import render

T = TypeVar("T")

_NOTHING = "NONE"
_FRAMING_TOKENS = 130  # A chat template, and the tags around a part.
_TRIES = 3


class PartReply(NamedTuple):
    """The model's answer to a part."""

    text: str
    is_cut_off: bool
    is_from_journal: bool


AskForPart = Callable[[str, str, Schema | None, int], PartReply]
"""Takes a system prompt, a message, a schema for the server to enforce, and the try's number."""


@dataclass
class NoteTaker:
    """Reads sources for one task. It offers no actions, so nothing is done once for each part."""

    draft: Draft
    task: str
    ask: AskForPart
    can_act: bool
    _is_schema_refused: bool = False

    def take_notes(self, sources: list[Source], *, are_notes: bool = False) -> list[str]:
        """Returns the lines that the model has written. None is rewritten, so none is lost."""

        def request(lines: list[str], part: Part | None) -> str:
            known = "\n".join(self._latest(lines))
            return self._render(part, known=known, are_notes=are_notes)

        def read(lines: list[str], part: Part) -> list[str]:
            reply = self._send(request(lines, part), part)
            return lines + _new_lines(reply.text, self._latest(lines), part)

        nothing: list[str] = []
        return self._read(sources, nothing, request, read)

    def fill_in(self, sources: list[Source], output: Schema) -> Any:
        """Returns the typed answers to the parts, merged."""
        whole, loose = inline_refs(output), schema_for_part(output)

        def request(data: Any, part: Part | None) -> str:
            known = "" if data is None else as_text(without_entries(data, whole))
            is_shown = self._enforces(loose) and self.draft.agent.model().shows_schema
            schema = "" if is_shown else as_text(loose)
            has_lists = '"array"' in as_text(loose)
            return self._render(part, known=known, typed=True, schema=schema, has_lists=has_lists)

        def read(data: Any, part: Part) -> Any:
            return merge(data, self._ask_for_data(partial(request, data, part), part, loose), whole)

        return self._read(sources, None, request, read)

    def wants_every_line(self, lines: list[str]) -> bool:
        """Asks whether notes that fit no reply are the answer, or must be made shorter."""
        question = render("long_notes", task=self.task, lines=self._latest(lines))
        return self.ask(self._system, question, None, 0).text.strip(" \n.*\"'").upper() != "SHORT"

    def _read(
        self,
        sources: list[Source],
        known: T,
        request: Callable[[T, Part | None], str],
        read: Callable[[T, Part], T],
    ) -> T:
        def room(known: T) -> int:
            fixed = count_tokens(self._system + request(known, None)) + _FRAMING_TOKENS
            if self.draft.room - fixed < SMALLEST_PART:
                raise SetupError(
                    f"the task, the system prompt and the answer so far take about {fixed} tokens, "
                    "which leaves no room for the input: shorten them, or raise --context-window"
                )
            return self.draft.room - fixed

        try:
            return read_in_parts(sources, known, room, read)
        except PartTooLong as error:
            cure = "raise --max-output-tokens or --context-window"
            raise SetupError(f"even a short part can't be read, as {error}: {cure}") from None

    def _ask_for_data(self, request: Callable[[], str], part: Part, schema: Schema) -> Any:
        """A wrong answer from the journal is no try, so a resumed run asks again."""
        attempt, failures, problem = 0, 0, ""
        while failures < _TRIES:
            feedback = f"\nYour last answer was wrong: {problem}" if problem else ""
            enforced = schema if self._enforces(schema) else None
            try:
                reply = self._send(request() + feedback, part, enforced, attempt)
            except ProviderFault as fault:
                if fault.kind != "no_schema" or not enforced:
                    raise
                self._is_schema_refused = True
                continue
            data, problem = _read_data(reply.text, schema)
            if not problem:
                return data
            attempt += 1
            if not reply.is_from_journal:
                failures += 1
        raise SetupError(
            f"the answer to part {part.number} of the input was wrong {_TRIES} times ({problem}): "
            "resume the run, or use another generator"
        )

    def _send(
        self, request: str, part: Part, schema: Schema | None = None, attempt: int = 0
    ) -> PartReply:
        try:
            reply = self.ask(self._system, request, schema, attempt)
        except ProviderFault as fault:
            if fault.kind == "overflow":
                raise PartTooLong(str(fault)) from None
            raise
        if reply.is_cut_off:
            raise PartTooLong("the reply was cut off")
        if not reply.is_from_journal:
            text = f"read part {part.number} of a long input ({part.percent}%)"
            self.draft.agent.scope.emit(
                Notice, self.draft.state["step"] + 1, text=text, level="info"
            )
        return reply

    def _enforces(self, schema: Schema) -> bool:
        is_typed = format_without_actions(self.draft.agent.model(), schema) == "typed"
        return is_typed and not self._is_schema_refused

    @cached_property
    def _system(self) -> str:
        tasklet = self.draft.agent.tasklet
        rules = "\n".join(f"- {rule.strip()}" for rule in tasklet.guidance)
        sections = [tasklet.system_prompt.strip(), rules, self.draft.window["instructions"]]
        return "\n\n".join(filter(None, sections))

    def _render(self, part: Part | None, **values: Any) -> str:
        defaults = {"typed": False, "are_notes": False, "nothing": _NOTHING}
        return render("part", part=part, task=self.task, can_act=self.can_act, **defaults | values)

    def _latest(self, lines: list[str]) -> list[str]:
        return last_lines(lines, min(self.draft.room // 12, 2000))


def last_lines(lines: list[str], tokens: int) -> list[str]:
    """Returns as many of the last lines as fit."""
    kept: list[str] = []
    for line in reversed(lines):
        tokens -= count_tokens(line) + 1
        if tokens < 0:
            break
        kept.append(line)
    return kept[::-1]


def _new_lines(reply: str, shown: list[str], part: Part) -> list[str]:
    """Leaves out a note that is only copied. An entry that the part has again is a new one."""
    if reply.strip(" \n.*\"'").upper() == _NOTHING:
        return []
    text = "\n".join(piece.text for piece in part.pieces)
    lines = [line.rstrip() for line in reply.splitlines() if line.strip()]
    return [line for line in lines if line not in shown or line.lstrip("-* ") in text]


def _read_data(reply: str, schema: Schema) -> tuple[Any, str]:
    """Returns the data in a reply, and what is wrong with it."""
    try:
        data = parse_json(reply)
    except ValueError:
        return None, "it is not JSON"
    if data is None:
        return None, ""
    return data, find_mismatch(data, schema, is_result=True) or ""
