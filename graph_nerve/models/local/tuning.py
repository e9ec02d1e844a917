"""The engine's settings for a model. docs/benchmarks.md has the figures behind them."""

from pathlib import Path
from typing import Any

from graph_nerve.models.local.hardware import total_memory
from graph_nerve.models.local.header import Header

MAX_SLOTS = 4
CHECKPOINTS = 4
"""How many copies of its recurrent state a slot keeps, to go back to. Qwen3.5-4B's are 49 MiB."""
SPARE_CONVERSATIONS_MIB = 512
"""The room for conversations that have had to leave their slot."""
ENVIRONMENT = {
    # A thread that waits for another spins this often before it sleeps. With OpenMP's default,
    # one other busy program makes writing ten times slower.
    "GOMP_SPINCOUNT": "1000",
    # Where Linux gives huge pages only on request, they shorten the loading.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}

# Qwen's settings for general tasks with thinking off; a file's own would be those for thinking.
# Its presence penalty is left out: llama.cpp would apply it to the end of the prompt too, and so
# punish the model for copying a value.
_QWEN = {"temp": 0.7, "top_p": 0.8, "top_k": 20, "min_p": 0, "penalty_present": 0}
_SAMPLING = {"smollm3": {"temp": 0.0}, "qwen35": _QWEN, "qwen35moe": _QWEN}
_QWEN_KEEPS_THOUGHT_IF = "loop.index0 > ns.last_query_index"


def options_for(header: Header) -> dict[str, Any]:
    """Returns the options of server.py that follow from the model."""
    return {
        "sampling": _SAMPLING.get(header.get("general.architecture", ""), {}),
        "template": _own_template(header),
        "checkpoints": CHECKPOINTS,
        "spare_mib": SPARE_CONVERSATIONS_MIB,
    }


def bias_against_echoes(header: Header) -> dict[str, float]:
    """Returns the logit bias for a reply that may be an answer in text.

    After a result, SmolLM3 often writes its last call again as bare JSON, which would run twice.
    The bias is too small to outweigh a real call, or a task that asks for JSON.
    """
    if header.get("general.architecture") != "smollm3":
        return {}
    return dict.fromkeys(['{"', "{\n", "{'"], -4.0)


def _own_template(header: Header) -> str:
    """Returns the chat template to use in place of the file's, if any."""
    architecture = header.get("general.architecture", "")
    if architecture == "smollm3":
        return Path(__file__).with_name("smollm3.jinja").read_text()
    if architecture.startswith("qwen35"):
        # After a user's message, Qwen's template drops the thoughts of all earlier replies, even
        # empty ones. The engine would then have to read the whole conversation again.
        return str(header.get("tokenizer.chat_template", "")).replace(
            _QWEN_KEEPS_THOUGHT_IF, "true"
        )
    return ""


def count_slots(weights: Path, header: Header, context_window: int, concurrency: int) -> int:
    """Returns how many requests to answer at once, so that the model takes half of the memory."""
    size = _slot_bytes(header, context_window)
    if not size:
        return 1
    room = total_memory() // 2 - weights.stat().st_size - SPARE_CONVERSATIONS_MIB * 2**20
    return max(min(concurrency, MAX_SLOTS, room // size), 1)


def _slot_bytes(header: Header, context_window: int) -> int:
    """Estimates a slot's memory. It is 0 for a model whose layers the header doesn't describe."""

    def read(key: str, default: int = 0) -> int:
        value = header.get(f"{header.get('general.architecture')}.{key}", default)
        return int(max(value) if isinstance(value, tuple) else value)  # It may differ by layer.

    layers, heads = read("block_count"), read("attention.head_count")
    if not heads:
        return 0
    head_size = read("attention.key_length", read("embedding_length") // heads)
    attention_layers = layers // read("full_attention_interval", 1)
    keys_and_values = 2 * attention_layers * read("attention.head_count_kv", heads) * head_size
    recurrent_state = layers * read("ssm.inner_size") * read("ssm.state_size")
    return keys_and_values * context_window * 2 + recurrent_state * (CHECKPOINTS + 1) * 4
