"""A run's events as lines of text."""

import shlex
from collections.abc import Iterator, Sequence

from graph_nerve.core import changes, events
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call
from graph_nerve.core.text import shorten
from graph_nerve.views.text import (
    MAX_LISTED,
    StyledLine,
    format_count,
    format_gate,
    quote,
)

_SHOWN_CHARACTERS = 300
_HEAD_CHARACTERS = 80
_UNLIMITED = 10**9


def format_event(event: events.Event, *, whole: bool = False) -> Iterator[StyledLine]:
    """Yields the lines that show `event`. Long texts are shortened unless `whole` is set."""
    margin = _margin_of(event)
    for style, text in _describe(event, whole):
        for line in text.split("\n"):
            yield style, margin + line


def _margin_of(event: events.Event) -> str:
    """Returns a bar for each level. Where lines interleave, a bar is named after its branch."""
    labels = [""] * len(event.scope)
    parts = CallKey(event.branch).parts if event.branch else []
    for depth, part in enumerate(parts[: len(labels)]):
        # A call shows its whole key. A stage has a name, so it shows only its round and item.
        suffix = f" {part}" if part.is_call else part.removeprefix(str(part.number))
        labels[depth] = f"{event.scope[depth]}{suffix} "
    return "".join(f"  {label}│ " for label in labels)


def _is_branch(event: events.Event) -> bool:
    """Checks whether the event begins or ends a branch, with other lines likely in between."""
    return bool(event.branch) and len(CallKey(event.branch).parts) == len(event.scope) + 1


def _tag(event: events.Event) -> str:
    """Returns `[3]` for step 3, and `[3.2]` for its second call if that runs beside others."""
    call = CallKey(event.key).parts[-1].without_note
    if _is_branch(event) and call.is_call:
        return f"[{call}]"
    return f"[{event.step}]"


def _describe(event: events.Event, whole: bool) -> Iterator[StyledLine]:
    length = _UNLIMITED if whole else _SHOWN_CHARACTERS
    match event:
        case events.RunStarted():
            run = "" if event.scope else f"run {event.run_id}: "
            yield "bold", f"{run}{event.tasklet} on {event.generator}"
            yield "", quote(f"goal: {shorten(event.prompt, length)}")
            yield from _list_attachments(event)
        case events.RunQueued() | events.RunResumed():
            yield "bold", f"run {event.run_id}: {format_resumption(event)}"
        case events.UserMessage():
            yield "bold", quote(f"you: {shorten(event.text, length)}")
            yield from _list_attachments(event)
        case events.QuestionAsked():  # The answer is shown as the output of the call.
            yield "bold yellow", quote(f"question: {event.question}")
        case events.MemoryLoaded():
            yield "magenta", format_loading(event)
        case events.HistoryCut():
            yield "dim", format_cut(event)
            if event.summary:
                yield "dim italic", quote(f"    summary: {shorten(event.summary, length)}")
        case events.ModelReplied(is_partial=True):
            yield "dim italic", quote(f"[{event.step}] ┆ {shorten(event.text, length)} [stopped]")
        case events.ModelReplied():
            # A reply with no calls is shown by a later event: an output, or a cut.
            if event.text.strip() and event.calls:
                yield "dim italic", quote(f"[{event.step}] ┆ {shorten(event.text.strip(), length)}")
        case events.ActionStarted(name="ask_user", args={"question": _}) if not whole:
            yield "bold cyan", f"[{event.step}] ask_user(…)"
        case events.ActionStarted():
            call = format_call(event.name, event.args, length)
            yield "bold cyan", quote(f"{_tag(event)} {call}")
        case events.ApprovalAnswered():
            verdict = "approved" if event.approved else "denied"
            name = event.name or "the call below"
            yield "yellow", quote(f"{_tag(event)} {verdict}: {name}{format_grounds(event)}")
        case events.ActionFinished() if event.name or event.error:
            output_length = _UNLIMITED if whole else event.max_shown_output
            yield from _describe_outcome(event, length, output_length)
            yield from _describe_changes(event.changes, length)
        case events.ActionFinished() if event.content:
            yield "dim", _indent(f"asked the model: {shorten(event.content, length)}")
        case events.HookFinished(hook="on_pause" | "on_finish", problem=str()):
            text = f"{event.hook} hook {event.problem}: {event.command}\n{event.stderr}".strip()
            yield "yellow", quote(f"warning: the {shorten(text, length)}")
        case events.HookFinished(hook="after_call") if event.note:  # A denial shows as the outcome.
            yield "yellow", quote(f"{_tag(event)} after_call: {shorten(event.note, length)}")
        case events.StateEdited():
            yield "bold", "you edited the state:"
            yield from _describe_changes(event.changes, length)
        case events.ChangesUndone() if event.keys:
            yield "bold", quote(f"you undid changes: {format_undo(event)}")
        case events.Notice(level="info"):
            yield "dim", quote(f"note: {event.text}")
        case events.Notice():
            yield "yellow", quote(f"warning: {event.text}")
        case events.RunFinished() if event.scope:
            yield "dim", event.status
            yield from format_gate(event.gate)


def _describe_outcome(
    event: events.ActionFinished, length: int, output_length: int
) -> Iterator[StyledLine]:
    """Shows a call's error or output. An `output_length` of 0 hides the output, but no error."""
    is_in_call = any(part.is_call for part in CallKey(event.key).parts)
    is_stage = event.nested_usage and not is_in_call
    if _is_branch(event) or is_stage:
        yield "cyan", f"{_tag(event)} {event.name} has ended:"
    if event.error:
        text = _shorten_middle(event.content, max(length, output_length))
        label = "" if event.error == "invalid" else f"{event.name} {event.error}: "
        yield "red", _indent(label + text)
    elif event.name == "ask_user" and output_length:
        yield "", quote(f"answer: {shorten(event.content, output_length)}")
    elif output_length and not _only_reports_changes(event):
        yield "", _indent(shorten(event.content or "(no output)", output_length))


def _list_attachments(event: events.RunStarted | events.UserMessage) -> Iterator[StyledLine]:
    if event.attachments:
        names = ", ".join(attachment.name for attachment in event.attachments)
        yield "", quote(f"attached: {names}")


def _shorten_middle(text: str, length: int) -> str:
    """Keeps the start of the first line, and about the last `length` characters."""
    if len(text) <= _HEAD_CHARACTERS + length:
        return text
    head = text[:_HEAD_CHARACTERS].partition("\n")[0]
    tail = text[-length:]
    tail = tail[tail.find("\n", 0, _HEAD_CHARACTERS) + 1 :]  # Start at a line, if one starts soon.
    missing = format_count(len(text) - len(head) - len(tail), "character")
    return f"{head}\n[… {missing} not shown …]\n{tail}"


def format_cover(edits_in: str | None = None, first_words: Sequence[str] = ()) -> str:
    """Says what an approval for the rest of the run covers."""
    if edits_in:
        return f"all edits in {edits_in}, except to .git and credential files"
    if first_words:
        return f"plain commands that start with `{shlex.join(first_words)}`"
    return "this exact call"


def format_grounds(answer: events.ApprovalAnswered) -> str:
    """Says who answered and what the answer covers, in brackets, if there is anything to say."""
    facts = []
    cover = format_cover(answer.edits_in, answer.first_words)
    if answer.by:
        facts.append(f"by {answer.by}")
    if answer.earlier:
        facts.append(f"an earlier answer covers {cover}")
    elif answer.always and answer.approved:
        facts.append(f"for the rest of the run: {cover}")
    return f" ({'; '.join(facts)})" if facts else ""


def format_loading(event: events.MemoryLoaded) -> str:
    count = format_count(len(event.memory), "memory", "memories")
    return f"loaded {count} from the store '{event.memory_store}'"


def format_undo(event: events.ChangesUndone) -> str:
    clauses = []
    for verb, paths in (("restored", event.restored), ("removed", event.removed)):
        if not paths:
            continue
        clause = f"{verb} {', '.join(paths[:MAX_LISTED])}"
        if len(paths) > MAX_LISTED:
            clause += f" and {len(paths) - MAX_LISTED} more"
        clauses.append(clause)
    return "; ".join(clauses)


def format_undo_attempt(event: events.ChangesUndone) -> str:
    """Says what an undo did, and what it refused to do."""
    clauses = [format_undo(event)]
    if event.refused:
        clauses.append(f"refused {', '.join(event.refused)}")
    return "; ".join(filter(None, clauses))


def format_cut(event: events.HistoryCut) -> str:
    if not event.steps:
        return "shortened the latest step to fit the context window"
    clauses = [f"cut {format_count(event.steps, 'step')} from the history that the model sees"]
    if event.kept_messages:
        clauses.append(f"kept {format_count(event.kept_messages, 'message')} of the user's")
    if event.kept_calls:
        clauses.append(f"kept a list of {format_count(event.kept_calls, 'call')}")
    moved = {"message": event.moved_messages, "call": event.moved_calls}
    counts = [format_count(count, noun) for noun, count in moved.items() if count]
    if counts:
        clauses.append(f"moved {' and '.join(counts)} out, to read_output")
    return "; ".join(clauses)


def format_resumption(event: events.RunQueued | events.RunResumed) -> str:
    if isinstance(event, events.RunQueued):
        return f"queued on '{event.queue}'"
    if event.worker:
        return f"taken by {'server' if event.is_server else 'worker'} {event.worker}"
    how = f"forked from {event.forked_from}" if event.forked_from else "resumed"
    return f"{how} on {event.generator}"


def _only_reports_changes(event: events.ActionFinished) -> bool:
    if event.name in ("task_complete", "task_impossible"):
        return True
    return any(change.kind in ("goal", "plan", "memory") for change in event.changes)


def _describe_changes(state_changes: list[changes.Change], length: int) -> Iterator[StyledLine]:
    for change in state_changes:
        match change:
            case changes.SetGoal():
                text = f"goal: {shorten(change.text, length)}"
            case changes.SetPlan():
                text = f"plan:\n{changes.format_plan(change.steps) or '(empty)'}"
            case changes.SetMemory(text=None):
                text = f"memory: {change.key} deleted"
            case changes.SetMemory():
                text = f"memory: {change.key} = {shorten(change.text or '', length)}"
            case changes.SetVariable():
                text = f"variable: {change.name} = {shorten(change.value, length)}"
            case _:
                continue
        yield "magenta", quote(f"    {text}")


def _indent(text: str) -> str:
    return "    " + text.replace("\n", "\n    ")


def format_call(name: str, args: dict[str, object], length: int) -> str:
    shown = ", ".join(f"{key}={shorten(repr(value), length)}" for key, value in args.items())
    return f"{name}({shown})"


class StreamTail:
    """The last lines of what is being streamed."""

    def __init__(self) -> None:
        self.text = ""
        self._source = ""
        self._branch = ""

    def add(self, event: events.Event) -> None:
        if self.text and event.branch not in ("", self._branch):
            return  # The tail follows one branch at a time.
        self._branch = event.branch
        if not isinstance(event, events.Delta):
            self.text = ""
            return
        if event.source != self._source and self.text[-1:] not in ("", "\n"):
            self.text += "\n"
        # A progress bar redraws its line after a carriage return.
        lines = (self.text + event.text)[-1000:].replace("\r\n", "\n").split("\n")[-8:]
        self.text = "\n".join(line[line.rfind("\r", 0, -1) + 1 :] for line in lines)
        self._source = event.source


class UnstartedCalls:
    """Follows a run's events, and keeps each of the model's calls until it starts or ends."""

    def __init__(self) -> None:
        self._calls: dict[str, Call] = {}

    def lines_before(self, event: events.Event) -> list[StyledLine]:
        """Returns the call's line if `event` turns it down, so that the reason has a subject."""
        if isinstance(event, events.ModelReplied):
            self._calls |= {call["key"]: call for call in event.calls if call["name"]}
        elif isinstance(event, events.ActionStarted):
            self._calls.pop(event.key, None)
        elif isinstance(event, events.ActionFinished):
            call = self._calls.pop(event.key, None)
            if call and event.error in ("refused", "invalid", "skipped", "denied"):
                place = event.model_dump(include={"run_id", "key", "step", "scope", "branch"})
                start = events.ActionStarted(name=call["name"], args=call["args"], **place)
                return [*format_event(start)]
        return []
