"""OpenAI's Responses resource, without the SDK's walk over the whole history on each request."""

from typing import Any

from openai.resources.responses import Responses


class PlainResponses(Responses):
    """Sends the history and tools through `extra_body`, which skips the SDK's slow conversion."""

    def create(self, **fields: Any) -> Any:
        plain = {name: fields.pop(name) for name in ("input", "tools") if name in fields}
        return super().create(**fields | {"extra_body": plain | fields.get("extra_body", {})})
