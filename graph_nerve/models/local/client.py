"""Sending requests to the embedded engine."""

import hashlib
import json
import math
from dataclasses import replace
from typing import Any, NamedTuple

import httpx2
from langchain_core.messages import AIMessage, ToolCall
from langchain_core.messages.ai import UsageMetadata

from graph_nerve.core.settings import Settings
from graph_nerve.models.clients.completions import ServerError, write_message
from graph_nerve.models.local.engine import Engine
from graph_nerve.models.local.header import is_recurrent
from graph_nerve.models.local.prompt_cache import PromptCache
from graph_nerve.models.local.slots import Slot
from graph_nerve.models.local.special_tokens import SpecialTokens
from graph_nerve.models.local.tuning import bias_against_echoes
from graph_nerve.models.model import ChatRequest, Client
from graph_nerve.models.providers import PROVIDERS


class CallNotation(NamedTuple):
    """How a model begins a call."""

    opening: str
    """It ends where a token does, whatever follows."""
    named: str
    """What follows, up to the end of the action's name, which stands for `{}`."""


# By the text that gives each away in a template's source.
_NOTATIONS = {
    '<tool_call>\\n{"name": "': CallNotation('<tool_call>\n{"name": "', '{}",'),
    "<tool_call>\\n<function=": CallNotation("<tool_call>\n<function", "={}>"),
}
# The share of a reply that a thought may take, so that there is always room for the answer.
_THOUGHT_SHARES = {"minimal": 1 / 16, "low": 1 / 8, "medium": 1 / 4, "high": 1 / 2}
_LARGEST_THOUGHT_SHARE = 3 / 4


class EngineClient:
    """Gives each request a slot with its saved prompt, and the fields that llama.cpp needs."""

    def __init__(self, engine: Engine, completions: Client, settings: Settings) -> None:
        self._engine, self._completions = engine, completions
        self._special_tokens = SpecialTokens(engine.header)
        self._bias = bias_against_echoes(engine.header)
        self._is_recurrent = is_recurrent(engine.header)
        headers = {"Authorization": f"Bearer {engine.key}"}
        http = httpx2.Client(base_url=engine.url, headers=headers, trust_env=False, timeout=None)
        self._http = http
        self._prompts = PromptCache(http, engine.prompts, engine.identity)

        facts = http.get("/props").json()
        abilities, template = facts["chat_template_caps"], facts["chat_template"]
        # A template may list the tools, yet drop the model's own calls from the history.
        self.has_tools = all(map(abilities.get, ("supports_tools", "supports_tool_calls")))
        known = (notation for sign, notation in _NOTATIONS.items() if sign in template)
        self.notation = next(known, None)
        self.context_window: int = facts["default_generation_settings"]["n_ctx"]
        self._thought_tokens = _count_thought_tokens(settings, self.context_window)

    def __call__(self, request: ChatRequest) -> AIMessage:
        request = self._add_fields(self._special_tokens.escape_request(request))
        first = request.messages[0]
        system = first.text if first.type == "system" else ""
        prompt = _digest(system, _prompt_fields(request))
        conversation = _digest(prompt, [message.text for message in request.messages[:2]])
        is_first = len(request.messages) == 2
        slots = self._engine.slots
        with slots.take(conversation) as slot:
            if system and self._lacks(slot, prompt, is_first=is_first):
                # A later system prompt may hold the run's notes, so only a first one is saved.
                self._prompts.load(slot, system, _prompt_fields(request), may_save=is_first)
            slot.prompt = prompt
            slots.prompts_seen.add(prompt)
            return self._ask(replace(request, options={**request.options, "id_slot": slot.number}))

    def _add_fields(self, request: ChatRequest) -> ChatRequest:
        """The grammar gets every tool, and the template only those that the model is shown."""
        shown = request.tools or []
        keywords: dict[str, Any] = {"enable_thinking": self._thought_tokens > 0}
        if request.hidden_tools:
            keywords["tools"] = shown
        options = dict(request.options)
        options["chat_template_kwargs"] = keywords | options.get("chat_template_kwargs", {})
        if self._thought_tokens:
            options.setdefault("thinking_budget_tokens", self._thought_tokens)
        if request.hidden_tools and not request.must_call and self._bias:
            options.setdefault("logit_bias", self._bias)
        return replace(request, tools=[*shown, *request.hidden_tools], options=options)

    def _ask(self, request: ChatRequest) -> AIMessage:
        if not (request.must_call and request.tools and self.notation):
            return self._completions(request)
        # llama.cpp's grammar for a required call allows any amount of prose before it.
        request = replace(request, messages=[*request.messages, AIMessage(self.notation.opening)])
        if request.wants_name_only:
            return self._ask_for_name(request, self.notation)
        return self._completions(request)

    def _ask_for_name(self, request: ChatRequest, notation: CallNotation) -> AIMessage:
        """Has the model go on with a call that is begun, as far as the name of its action."""
        names = [tool["function"]["name"] for tool in request.tools or ()]
        choices = {notation.named.format(name): name for name in names}
        messages = [write_message(message, PROVIDERS["local"]) for message in request.messages]
        rendered = self._post("/apply-template", _prompt_fields(request) | {"messages": messages})
        order = {
            "prompt": rendered["prompt"],
            "grammar": f"root ::= {' | '.join(map(json.dumps, choices))}",
            "id_slot": request.options["id_slot"],
            "temperature": 0,  # How a task ends should not be left to chance.
        }
        reply = self._post("/completion", order)
        read, written = reply["tokens_evaluated"], reply["tokens_predicted"]
        usage = UsageMetadata(
            input_tokens=read,
            output_tokens=written,
            total_tokens=read + written,
            input_token_details={"cache_read": reply["timings"]["cache_n"]},
        )
        call = ToolCall(name=choices[reply["content"]], args={}, id="")
        return AIMessage("", tool_calls=[call], usage_metadata=usage)

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        response = self._http.post(path, json=body)
        if not response.is_success:
            raise ServerError(response.json(), response)
        return response.json()

    def _lacks(self, slot: Slot, prompt: str, *, is_first: bool) -> bool:
        """Checks whether the saved prompt is the best start that the slot can have."""
        if is_first:
            return slot.prompt != prompt or self._is_recurrent
        # Unless the run has just been resumed, the engine has the conversation so far.
        return not slot.prompt or prompt not in self._engine.slots.prompts_seen


def _count_thought_tokens(settings: Settings, context_window: int) -> int:
    """Thinking is off unless it is asked for: on a CPU, a thought takes minutes."""
    effort = settings.reasoning_effort
    if effort is None or effort == "none":
        return 0
    reply_tokens = settings.max_output_tokens or context_window // 4
    return math.ceil(reply_tokens * _THOUGHT_SHARES.get(effort, _LARGEST_THOUGHT_SHARE))


def _prompt_fields(request: ChatRequest) -> dict[str, Any]:
    """Returns the fields, beside the messages, that the prompt is rendered from."""
    return {"tools": request.tools, "chat_template_kwargs": request.options["chat_template_kwargs"]}


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
