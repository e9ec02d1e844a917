"""Notes that are kept when the history is cut."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.core.changes import SetMemory
from graph_nerve.core.outcome import Outcome, Refusal

_KEY = text() | {"minLength": 1}


@builtin("text", key=_KEY, text=text(), affects="memory")
def save_memory(args: Args, context: CallContext) -> Outcome:
    """Keep a fact for later."""
    key = args["key"]
    value = args["text"]
    return Outcome(content=f"Saved {key}: {value}", changes=[SetMemory(key=key, text=value)])


@builtin("key", key=_KEY, affects="memory")
def delete_memory(args: Args, context: CallContext) -> Outcome:
    """Forget a saved fact."""
    _recall(args["key"], context)
    change = SetMemory(key=args["key"], text=None)
    return Outcome(content=f"Deleted {args['key']}.", changes=[change])


@builtin("key", key=_KEY, read_only=True, is_internal=True)
def recall_memory(args: Args, context: CallContext) -> Outcome:
    """Read a saved fact."""
    return Outcome(content=_recall(args["key"], context))


def _recall(key: str, context: CallContext) -> str:
    memory = context.state.get("memory", {})
    if key not in memory:
        raise Refusal(f"Nothing is saved under '{key}'. Keys: {', '.join(memory) or 'none'}.")
    return memory[key]
