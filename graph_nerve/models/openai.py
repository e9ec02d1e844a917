"""OpenAI's client, less the work that it does again for every message of every request."""

from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatResult
from langchain_core.runnables import ensure_config
from langchain_openai import ChatOpenAI
from pydantic import PrivateAttr
from pydantic_core import to_json

from graph_nerve.core.tracing import is_traced


class OpenAI(ChatOpenAI):
    async_client: Any = "unused"
    """Any value keeps that client, and its copy of the certificates, from being loaded."""
    _sent: dict[int, tuple[BaseMessage, bytes]] = PrivateAttr(default_factory=dict)
    """The last request's messages, by identity, each with its JSON."""

    def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
        if is_traced(ensure_config(config)):
            return super().invoke(input, config, **kwargs)
        return self._generate(input, **kwargs).generations[0].message

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        if self._use_responses_api(self._default_params | kwargs):
            return super()._generate(messages, stop, run_manager, **kwargs)
        body = self._body(messages, stop=stop, **kwargs)
        # As bytes: the SDK's walks over its arguments took most of a step.
        reply = self.root_client.post("/chat/completions", cast_to=object, content=body)
        return self._create_chat_result(reply)

    def _body(self, messages: list[BaseMessage], **kwargs: Any) -> bytes:
        known = self._sent
        new = [message for message in messages if id(message) not in known]
        payload = self._get_request_payload(new, **kwargs)
        written = map(to_json, payload.pop("messages"))
        known = known | {id(one): (one, text) for one, text in zip(new, written, strict=True)}
        self._sent = {id(message): known[id(message)] for message in messages}
        payload |= payload.pop("extra_body", None) or {}
        # Messages go last, so that a request's bytes only grow at their end.
        history = b",".join(known[id(message)][1] for message in messages)
        return b'%b,"messages":[%b]}' % (to_json(payload).removesuffix(b"}"), history)
