"""Counting what one step's requests use, and holding them to the limits."""

import time
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage
from langchain_core.messages.ai import UsageMetadata

from graph_nerve.agent import Agent
from graph_nerve.core.errors import Halt, SetupError
from graph_nerve.core.text import as_text, count_tokens
from graph_nerve.core.usage import Usage
from graph_nerve.models.prices import cached_tokens, cost_at, cost_of
from graph_nerve.prompt.window import count_message_tokens, message_text
from graph_nerve.spec.limits import Limits

_MAX_COUNTED = 10**9


class AgentLimitReached(Exception):
    """A stage or a sub-agent has reached a limit of its own."""


class Meter:
    """The requests, tokens, cost and time of one step."""

    def __init__(self, agent: Agent, own_spent: Usage, own_limits: Limits) -> None:
        """`own_limits` apply to `own_spent`, which is the usage in the agent's scope so far."""
        self.own_spent, self.own_limits = own_spent, own_limits
        self.requests = 0
        self._model, self._scope, self._limits = agent.model(), agent.scope, agent.run.limits
        self._given_price = agent.run.config.prices.get(self._model.name)
        self._tier = agent.model_options.get("service_tier")
        self._seconds_before = agent.scope.spent_by_run(own_spent).seconds
        self._started, self._used = time.monotonic(), Usage()

    def for_side_request(self, agent: Agent) -> "Meter":
        """Returns a meter for a request beside the step's own. The step's time goes on in it."""
        side = Meter(agent, self.own_spent, self.own_limits)
        side._seconds_before, side._started = self._seconds_before, self._started
        return side

    def usage(self, **counts: int) -> Usage:
        seconds = round(time.monotonic() - self._started, 4)
        requests = {self._model.name: self.requests}
        return self._used + Usage(seconds=seconds, requests=requests, **counts)

    def count_reply(self, reply: AIMessage, messages: Sequence[AnyMessage]) -> UsageMetadata:
        # Estimate if the server gives no usable counts, or a token limit would never be reached.
        counted, metadata = reply.usage_metadata, reply.response_metadata
        if not counted or not _is_plausible(counted):
            counted = _tokens(count_message_tokens(messages), count_tokens(message_text(reply)))
        self._add(counted, metadata.get("cost"), metadata.get("service_tier"))
        return counted

    def count_abandoned(self, messages: Sequence[AnyMessage], written: int) -> None:
        self._add(_tokens(count_message_tokens(messages), written))

    def check_limits(self, messages: Sequence[Any], tools: object, written: int = 0) -> None:
        """Raises if this request would reach a limit, assuming four bytes a token and no cache."""
        all_limits = self._limits, self.own_limits
        shared = self._scope.run.shared_budget
        binding = [*all_limits, shared.limits] if shared else all_limits
        if not any(limits.tokens or limits.cost for limits in binding):
            return
        size = len("".join([*map(message_text, messages), as_text(tools or "")]).encode()) // 4
        price = self._price(_tokens(size, written))
        coming = self._used + Usage(input_tokens=size, output_tokens=written, cost=price)
        by_run = self._scope.spent_by_run(self.own_spent, coming)
        for limits, spent in zip(all_limits, (by_run, self.own_spent), strict=True):
            if limits.cost and (spent + coming).cost is None:
                raise self._unknown_price(is_own=price is None)
            if reason := limits.check((spent + coming).model_copy(update={"steps": 0})):
                which = "unfinished" if written else "next"
                reason += f", counting the {which} request's {size + written:,} tokens"
                if limits is self._limits:
                    raise Halt("limit", reason)
                raise AgentLimitReached(reason)
        if shared:
            if shared.limits.cost and (shared.spent + coming).cost is None:
                raise self._unknown_price(is_own=price is None)
            shared.require(coming)

    def seconds_left(self) -> float:
        """Raises `Halt` if the run has none."""
        spent = Usage(seconds=self._seconds_before + time.monotonic() - self._started)
        if reason := self._limits.check(spent):
            raise Halt("limit", reason)
        return self._limits.seconds_left(spent)

    def _unknown_price(self, *, is_own: bool) -> SetupError:
        subject = self._model.name if is_own else "the run's earlier steps"
        cure = "pass --max-cost 0, and limit the run with --max-tokens"
        if self._scope.run.shared_budget:
            cure = "take out --max-cost and limits.cost, and limit the batch with --max-tokens"
        if is_own:
            cure += ", or add it to 'prices' in the config file"
        return SetupError(
            f"the price of {subject} is unknown, so no cost limit can be kept: {cure}"
        )

    def _price(self, counted: UsageMetadata, tier: object = None) -> float | None:
        """Prices tokens at the tier that served them, or else at the one that is asked for."""
        if self._given_price:
            return cost_at(self._given_price, counted)
        return cost_of(self._model.generator, counted, tier or self._tier)

    def _add(self, counted: UsageMetadata, billed: object = None, tier: object = None) -> None:
        cost = billed if isinstance(billed, float) and 0 <= billed < _MAX_COUNTED else None
        self._used += Usage(
            input_tokens=counted["input_tokens"],
            output_tokens=counted["output_tokens"],
            cached_tokens=cached_tokens(counted),
            cost=self._price(counted, tier) if cost is None else cost,
        )


def _is_plausible(counted: UsageMetadata) -> bool:
    counts = counted["input_tokens"], counted["output_tokens"], cached_tokens(counted)
    return all(0 <= count < _MAX_COUNTED for count in counts)


def _tokens(read: int, written: int) -> UsageMetadata:
    return UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written)
