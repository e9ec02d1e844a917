"""OpenAI's Responses resource, without the SDK's walk over the whole history on each request."""

from typing import Any

from openai.resources.responses import Responses


class PlainResponses(Responses):
    """LangChain gives plain JSON, which `extra_body` sends as it is, at a fraction of the CPU."""

    def create(self, **fields: Any) -> Any:
        plain = {name: fields.pop(name) for name in ("input", "tools") if name in fields}
        return super().create(**fields | {"extra_body": plain | fields.get("extra_body", {})})
