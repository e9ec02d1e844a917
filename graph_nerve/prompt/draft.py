"""A draft of the next request: the window as it will be sent, and how large that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graph_nerve.actions.builtin.output import shorten_output
from graph_nerve.agent import Agent
from graph_nerve.core.events import Notice
from graph_nerve.core.records import CountedRequest, ModelProfile
from graph_nerve.core.state import State, Window
from graph_nerve.core.text import count_tokens
from graph_nerve.prompt import window as history
from graph_nerve.prompt.formats.base import CallFormat, Prompt
from graph_nerve.prompt.formats.choice import FORMATS
from graph_nerve.prompt.known import checksum, state_checksums
from graph_nerve.prompt.pictures import pictures_of
from graph_nerve.prompt.render import ask_for_json, is_clipped, system_prompt

_FRAMING_TOKENS = 100  # What a chat template adds to a request.


@dataclass(frozen=True)
class Draft:
    """An agent's state on its way to a request. Each change returns a new draft."""

    agent: Agent
    state: State
    profile: ModelProfile

    @property
    def window(self) -> Window:
        return self.state["window"]

    @property
    def room(self) -> int:
        """The most tokens that the request may have."""
        return history.request_tokens(self.profile["context_window"])

    @property
    def section_tokens(self) -> int:
        """The most tokens that one section of the system prompt may have."""
        return self.room // 4

    @property
    def call_format(self) -> CallFormat:
        return FORMATS[self.profile["call_format"]]

    def update(self, fields: Window) -> "Draft":
        return replace(self, state=self.state | {"window": self.window | fields})

    def notify(self, text: str, **fields: Any) -> None:
        """Tells the user, in a notice at the step that the request is for."""
        self.agent.scope.emit(Notice, self.state["step"] + 1, text=text, **fields)

    def shorten(self, text: str, tokens: int) -> str:
        """Clips a text, and stores it whole under an id that the clipped one gives."""
        return shorten_output(self.agent.run.mask(text), tokens, self.agent.run.log)

    def with_new_system_prompt(self) -> "Draft":
        agent, state = self.agent, self.state
        tokens = self.section_tokens
        if not self.window["has_cut_output"] and is_clipped(agent.briefing, state, tokens):
            return self.update(Window(has_cut_output=True)).with_new_system_prompt()
        actions = agent.actions(state)
        text = system_prompt(
            agent.tasklet,
            agent.briefing,
            state,
            tokens,
            actions,
            self.shorten,
            answers_in_text=bool(self.later_endings),
        )
        system, briefing = agent.run.mask(text), self.briefing_checksums
        return self.update(Window(system=system, known=self._checksums, briefing=briefing))

    @property
    def has_stale_system_prompt(self) -> bool:
        return self.window.get("known") != self._checksums

    @property
    def briefing_checksums(self) -> dict[str, int]:
        return {heading: checksum(text) for heading, text in self.agent.briefing.items() if text}

    @cached_property
    def prompt(self) -> Prompt:
        first, *messages = self.window["messages"]
        if self.agent.run.settings.window == "summary":
            messages = history.drop_old_outputs(messages)
        system = self.window["system"] + self._request_for_output()
        actions = self.agent.actions(self.state)
        hides_endings = self.later_endings and _has_gone_straight(messages)
        return Prompt(
            system,
            first.text,
            messages,
            actions,
            self.agent.tasklet.output,
            hidden=self.later_endings if hides_endings else [],
            unlisted=self.agent.unlisted_tools(self.state),
        )

    @cached_property
    def later_endings(self) -> list[str]:
        """The endings that the embedded model hears of only after its answer, or a failed call.

        Told of them at the start, a small model ends before it has looked anything up, or copies
        the rule about them into its answer.
        """
        endings = self.agent.bare_endings(self.state | {"model": self.profile})
        return endings if endings and not self.agent.ends_on_text(self.state) else []

    @cached_property
    def fixed_tokens(self) -> int:
        """The size of all that a cut of the history leaves in place."""
        return self.estimate(replace(self.prompt, history=[]))

    @cached_property
    def tokens(self) -> int:
        """The request's size: the server's count of its start, and an estimate of the rest."""
        return self.own_estimate - self.overestimate

    @cached_property
    def overestimate(self) -> int:
        """By how many tokens the server's count has shown this request's estimate to be high."""
        counted = self.counted_start
        if not counted:
            return 0
        if any(map(pictures_of, self.prompt.history[counted["messages"] :])):
            return 0  # A new picture has no estimate, so it needs the slack.
        return max(counted["estimate"] - counted["tokens"], 0)

    @cached_property
    def counted_start(self) -> CountedRequest | None:
        """The last request that the server counted, if this one begins with it."""
        counted = self.profile.get("counted")
        if counted and counted["checksum"] == self.checksum_of_start(counted["messages"]):
            return counted
        return None

    def checksum_of_start(self, messages: int) -> int:
        """Returns a checksum of the request, up to this many messages after the first."""
        prompt = self.prompt
        texts = self._history_texts[:messages]
        return checksum([prompt.system, prompt.task, self._instructions, texts])

    @cached_property
    def _history_texts(self) -> list[str]:
        return [history.message_text(message) for message in self.prompt.history]

    @cached_property
    def _instructions(self) -> str:
        return self.call_format.instructions(self.prompt)

    @cached_property
    def own_estimate(self) -> int:
        return self.estimate(self.prompt)

    def estimate(self, prompt: Prompt) -> int:
        fixed = count_tokens(prompt.system + prompt.task + self.call_format.instructions(prompt))
        steps = history.count_message_tokens(prompt.history, self.call_format.TOKENS_PER_STEP)
        return fixed + steps + _FRAMING_TOKENS

    @property
    def _checksums(self) -> dict[str, int]:
        mode = self.window["is_chat"], self.agent.run.config.in_terminal, *self.later_endings
        return state_checksums(self.state) | {"mode": checksum(mode)}

    def _request_for_output(self) -> str:
        """Returns the line that gives the result's schema, unless the model gets it another way."""
        agent, output = self.agent, self.agent.tasklet.output
        if not output or not agent.ends_on_text(self.state):
            return ""
        actions = agent.actions(self.state)
        if self.profile["call_format"] == "typed" and agent.model().shows_schema and not actions:
            return ""
        return f"\n\n{ask_for_json(output, actions)}"


def _has_gone_straight(messages: Sequence[AnyMessage]) -> bool:
    """Checks that no call has failed, and that the model has not gone on after a text."""
    replies = [message for message in messages if isinstance(message, AIMessage)]
    statuses = [message.status for message in messages if isinstance(message, ToolMessage)]
    return "error" not in statuses and all(reply.tool_calls for reply in replies[:-1])
