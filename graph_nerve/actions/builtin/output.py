"""Long outputs: the model sees the head and tail, and can page through the rest."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.actions.files import sightings
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.text import clip, count_tokens, head_within, output_id
from graph_nerve.machine.run_log import RunLog


def output_file(content: str) -> str:
    return f"output-{output_id(content)}"


def shorten_output(content: str, tokens: int, log: RunLog) -> str:
    if count_tokens(content) <= tokens:
        return content
    file = output_file(content)
    data = content.encode()
    log.save_file(file, data)
    name = file.removeprefix("output-")
    return clip(
        content,
        tokens,
        lambda offset: f": read_output with id {name} and offset {offset} shows them",
    )


@builtin(
    "offset", id=text(), offset={"type": "integer", "minimum": 0, "default": 0}, read_only=True
)
def read_output(args: Args, context: CallContext) -> Outcome:
    """Show more of an output that was cut."""
    data = context.log.read_file(f"output-{args['id']}")
    if data is None:
        raise Refusal(f"No output has the id '{args['id']}'.")
    whole = data.decode(errors="replace")
    start = int(args.get("offset", 0))
    page = head_within(whole[start:], context.output_tokens - 40)
    end = start + len(page)
    note = f"more at offset {end} of {len(whole)}" if end < len(whole) else "end of the output"
    seen = sightings.after_page(args["id"], start, end, context)
    return Outcome(content=f"{page}\n[{note}]", seen=seen)
