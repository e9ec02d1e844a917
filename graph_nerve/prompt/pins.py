"""Pinned outputs, such as a skill's instructions. A cut moves them into the system prompt."""

from collections.abc import Collection, Mapping, Sequence

from langchain_core.messages import AnyMessage

from graph_nerve.core.text import count_tokens

PINNED_AS = "pinned_as"
"""The key of a result's metadata that has its heading, while the result holds the text itself."""
_TOO_LONG = "(It is too long to keep here. If you need it and no longer see it, read it again.)"


def choose_pins(pinned: Mapping[str, str], tokens: int) -> list[str]:
    """Returns the headings of those that fit whole in `tokens`. The latest come first."""
    chosen = []
    for heading, text in reversed([*pinned.items()]):
        if (size := count_tokens(text)) <= tokens:
            chosen.append(heading)
            tokens -= size
    return chosen


def pin_sections(pinned: Mapping[str, str], chosen: Collection[str]) -> dict[str, str]:
    """Returns the system prompt's sections: each chosen text, and a note for each of the others."""
    return {heading: text if heading in chosen else _TOO_LONG for heading, text in pinned.items()}


def point_to_pins(history: Sequence[AnyMessage], chosen: Collection[str]) -> list[AnyMessage]:
    """Replaces each result that has moved to the system prompt, so that none is sent twice."""

    def point(message: AnyMessage) -> AnyMessage:
        if (heading := message.response_metadata.get(PINNED_AS)) not in chosen:
            return message
        note = f'[This is in the system prompt, under "{heading}".]'
        return message.model_copy(update={"content": note, "response_metadata": {}})

    return list(map(point, history))
