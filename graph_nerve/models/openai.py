"""OpenAI's client, less the work that it does again for every message of every request."""

from typing import Any

from langchain_core.messages import BaseMessage
from langchain_openai import ChatOpenAI
from openai import omit
from pydantic import PrivateAttr


class OpenAI(ChatOpenAI):
    _sent: dict[int, tuple[BaseMessage, Any]] = PrivateAttr(default_factory=dict)
    """The last request's messages, by identity, each with its converted form."""

    def _get_request_payload(self, input_: Any, **kwargs: Any) -> dict[str, Any]:
        if self._use_responses_api(self._default_params | kwargs):
            return super()._get_request_payload(input_, **kwargs)
        known = self._sent
        new = [message for message in input_ if id(message) not in known]
        payload = super()._get_request_payload(new, **kwargs)
        known = known | {id(m): (m, sent) for m, sent in zip(new, payload["messages"], strict=True)}
        self._sent = {id(message): known[id(message)] for message in input_}
        payload["messages"] = [known[id(message)][1] for message in input_]
        # The SDK's walk over its arguments took two thirds of a step, and `extra_body` skips
        # it. Messages go last, so that a request's bytes only grow at their end.
        bulk = {key: payload.pop(key) for key in ("tools", "messages") if key in payload}
        return payload | {"messages": omit, "extra_body": (payload.get("extra_body") or {}) | bulk}
