"""Having the model take notes on the steps that are cut."""

from collections.abc import Callable, Sequence

from langchain_core.messages import AnyMessage

from graph_nerve.core.errors import SetupError
from graph_nerve.core.parts import SMALLEST_PART, Part, PartTooLong, Source, read_in_parts
from graph_nerve.core.text import clip, count_tokens
from graph_nerve.models.faults import ProviderFault, is_outage
from graph_nerve.models.history import is_placeholder
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.render import authors_prompt, render
from graph_nerve.prompt.window import is_from_user, message_text

AskForNotes = Callable[[str, str], str]
"""Sends a system prompt and a message beside the step's own request, and returns the reply."""

_FRAMING_TOKENS = 130
_GAP = "(These notes leave out some steps. read_output shows and searches their outputs.)"


def wants_notes(draft: Draft) -> bool:
    """A script has replies for notes only if its tasklet asks for them, and a recording never."""
    compaction, model = draft.agent.tasklet.compaction, draft.agent.model()
    if model.generator and model.generator.provider.client == "replay":
        return compaction == "summary" and not model.is_recording
    return compaction != "drop"


def take_notes(
    draft: Draft, dropped: Sequence[AnyMessage], longest: int, ask: AskForNotes
) -> tuple[str, bool]:
    """Returns the notes on all that has been cut, and whether they cover `dropped`.

    Steps that no request can hold are read in parts. After a failure the earlier notes stay.
    """
    agent, window = draft.agent, draft.window
    system = authors_prompt(agent.tasklet, agent.briefing, window, draft.section_tokens)
    task = clip(window["task"], draft.room // 16)
    notes = window["summary"]

    def request(earlier: str, steps: str) -> str:
        values = {"task": task, "said": window.get("cut_words", ""), "words": longest // 3}
        return render("summary", earlier=earlier, steps=steps, **values)

    def room(earlier: str) -> int:
        left = draft.room - count_tokens(system + request(earlier, "")) - _FRAMING_TOKENS
        if left < SMALLEST_PART:
            raise SetupError("the context window has no room for them")
        return left

    def read(earlier: str, part: Part) -> str:
        nonlocal notes
        try:
            reply = ask(system, request(earlier, "".join(piece.text for piece in part.pieces)))
        except ProviderFault as fault:
            if fault.kind == "overflow":
                raise PartTooLong(str(fault)) from None
            raise
        if not reply.strip():
            raise SetupError("the model wrote nothing")
        notes = draft.shorten(reply.strip(), longest - 40)
        return notes

    said = [message for message in dropped if not is_placeholder(message)]
    steps = "\n\n".join(f"[{_speaker(message)}] {message_text(message)}" for message in said)
    try:
        return read_in_parts([Source(steps)], notes, room, read), True
    except (SetupError, PartTooLong) as error:
        if is_outage(error) and agent.fallback:  # The next generator will take them.
            raise
        draft.notify(f"the cut steps were not summarised: {error}")
        return f"{notes.removesuffix(_GAP).strip()}\n{_GAP}".strip(), False


def _speaker(message: AnyMessage) -> str:
    if message.type == "ai":
        return "you"
    return "user" if is_from_user(message) else "result"
