"""Masking secrets in events and requests. Every field is masked unless it is exempted here."""

from typing import Any, TypeVar

from langchain_core.messages import AnyMessage

from graph_nerve.core.events import BaseEvent
from graph_nerve.core.secrets import Mask

E = TypeVar("E", bound=BaseEvent)

# Never masked: our keywords and the author's names must match even if a secret is a common word.
_IDENTIFIERS = {"type", "run_id", "scope", "key", "name", "id", "head", "role", "forked_from"}
_IDENTIFIERS |= {"status", "error", "level", "source", "call_format", "pictures", "assist"}
_IDENTIFIERS |= {"purpose", "memory_store", "branch", "hook", "failed_in", "call_ids"}
_IDENTIFIERS |= {"keys", "seen", "reversal"}  # They hold no text but digests and our own words.
_IDENTIFIERS |= {"record", "edit"}  # They hold only what was masked, or found free of secrets.
_SCHEMA_TEXTS = {"description", "title", "default", "examples", "enum"}


def mask_event(event: E, mask: Mask) -> E:
    return event.model_copy(update=_mask_fields(vars(event), mask))


def mask_message(message: AnyMessage, mask: Mask) -> AnyMessage:
    """Masks a message's content. Its calls were masked when the model made them."""
    content = mask(message.content) if mask else message.content
    if content == message.content:
        return message
    return message.model_copy(update={"content": content})


def mask_schema(schema: Any, mask: Mask) -> Any:
    """Masks the texts in a schema, since a server may quote its settings in a description."""
    if not mask:
        return schema
    if isinstance(schema, list):
        return [mask_schema(item, mask) for item in schema]
    if not isinstance(schema, dict):
        return schema
    masked = {}
    for key, value in schema.items():
        if key in _SCHEMA_TEXTS and not isinstance(value, dict):  # A property may have that name.
            masked[key] = mask(value)
        else:
            masked[key] = mask_schema(value, mask)
    return masked


def _mask_fields(fields: dict[str, Any], mask: Mask) -> dict[str, Any]:
    masked: dict[str, Any] = {}
    for name, value in fields.items():
        if name in _IDENTIFIERS or not value:
            continue
        if name == "changes":
            masked[name] = [change.mask(mask) for change in value]
        elif name in ("calls", "added"):
            masked[name] = [item | _mask_fields(item, mask) for item in value]
        elif name == "attachments":
            masked[name] = [
                attachment.model_copy(update={"name": mask(attachment.name)})
                for attachment in value
            ]
        elif name == "gate":
            masked[name] = value.model_copy(update=_mask_fields(vars(value), mask))
        elif name == "then":
            masked[name] = value | _mask_fields(value, mask)
        elif name in ("tools", "reply_schema"):
            masked[name] = mask_schema(value, mask)
        elif name == "result" or not isinstance(value, int | float):  # Other numbers are counts.
            masked[name] = mask(value)
    return masked
