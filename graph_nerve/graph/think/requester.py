"""Sending one step's requests to the model: masking, retrying and counting them."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from graph_nerve.agent import Agent
from graph_nerve.context.deltas import DeltaStream
from graph_nerve.context.masking import mask_message, mask_schema
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import DeltaSource, ModelAsked, ModelReplied, Notice
from graph_nerve.core.keys import CallKey
from graph_nerve.core.text import count_tokens, shorten
from graph_nerve.core.usage import Usage
from graph_nerve.core.values import check_storable
from graph_nerve.core.window_edit import WindowEdit
from graph_nerve.graph.think.meter import AgentLimitReached, Meter
from graph_nerve.graph.think.request_log import record_request
from graph_nerve.machine.threads import start_thread
from graph_nerve.models.faults import ProviderFault, classify, is_outage, with_retries
from graph_nerve.models.model import LEFT_OUT, REPAIRS, ChatRequest, NeedsRepair, PictureRefused
from graph_nerve.models.prices import cached_tokens
from graph_nerve.models.replies import refusal_in, stop_reason, without_reasoning
from graph_nerve.prompt.notes import PartReply
from graph_nerve.prompt.pictures import CANNOT_SEE, attach_pictures, guess_refused, pictures_of
from graph_nerve.spec.limits import Limits


class Arrival:
    """Passes a reply's pieces on, and knows how much has come and how long ago."""

    def __init__(self, on_delta: Callable[[DeltaSource, str], None]) -> None:
        self._on_delta, self._last = on_delta, time.monotonic()
        self._pieces: list[str] = []

    def __call__(self, source: DeltaSource, text: str) -> None:
        self._on_delta(source, text)
        if text:  # A server that has stalled may still send empty chunks.
            self._pieces.append(text)
            self._last = time.monotonic()

    @property
    def silence(self) -> float:
        return time.monotonic() - self._last

    @property
    def tokens(self) -> int:
        return count_tokens("".join(self._pieces)) if self._pieces else 0


class Requester:
    """Sends the requests of one step, and adds up what they use."""

    def __init__(self, agent: Agent, step: int, own_spent: Usage, own_limits: Limits) -> None:
        self.model = agent.model()
        self.call_format = "text"
        self.pictures: list[str] = []
        """The pictures of a request's first message."""
        self.needed_pictures: list[str] = []
        """The task's own pictures. A request fails rather than go without one."""
        self.endings: list[str] = []
        self.edit, self.edit_key = WindowEdit(), ""
        """The edit of the window that is stored with the next request, and that event's key."""
        self.side_usage = Usage()
        self._agent, self._run, self._options = agent, agent.run, agent.model_options
        self._scope, self._step, self._stop = agent.scope, step, agent.scope.stop
        self.meter = Meter(agent, own_spent, own_limits)
        self._has_abandoned = False
        self._is_reading = False
        self._shown: list[str] = []

    def take_over_from(self, failed: "Requester") -> None:
        """Counts what the step has spent on a generator that then went down."""
        spent = failed.side_usage + failed.meter.usage()
        self.side_usage += spent
        self.meter.own_spent += spent

    def ask_for_summary(self, system: str, request: str) -> str:
        """Sends a request beside the step's own. It has its own event, and adds to `side_usage`."""
        side = Requester(self._agent, self._step, self.meter.own_spent, self.meter.own_limits)
        side._is_reading = True
        try:
            text = without_reasoning(side(system, [HumanMessage(request)]).text)
        finally:
            # The step's own time includes the summary's.
            usage = side.meter.usage().model_copy(update={"seconds": 0})
            self.side_usage += usage
            self.meter.own_spent += usage
        # A random key: a step that is done again asks again, and both requests must be counted.
        key = f"summary-{secrets.token_hex(4)}"
        return self.record_reply(text, usage=usage, key=key, purpose="summary").text

    def ask_for_part(
        self, system: str, text: str, schema: dict[str, Any] | None, attempt: int
    ) -> PartReply:
        """Asks about a part of a long input, unless the journal has the reply to this request."""
        digest = hashlib.sha256(ascii([system, text, schema, attempt]).encode()).hexdigest()
        key = self._agent.step_key(self._step).with_note(f"part-{digest[:16]}")
        stored = self._run.log.find(ModelReplied, key)
        replied = stored or self._send_part(system, text, schema, key)
        self.side_usage += replied.usage
        self.meter.own_spent += replied.usage
        return PartReply(replied.text, "is_cut_off" in replied.record, stored is not None)

    def _send_part(
        self, system: str, text: str, schema: dict[str, Any] | None, key: str
    ) -> ModelReplied:
        side = Requester(self._agent, self._step, self.meter.own_spent, self.meter.own_limits)
        side.meter, side._is_reading = self.meter.for_side_request(self._agent), True
        reply = side(system, [HumanMessage(text)], schema=schema)
        return self.record_reply(
            without_reasoning(reply.text),
            usage=side.meter.usage().model_copy(update={"seconds": 0}),  # The step's time has it.
            key=key,
            purpose="part",
            record={"is_cut_off": True} if stop_reason(reply) == "length" else {},
        )

    def record_reply(self, text: str, **fields: Any) -> ModelReplied:
        fields = {"generator": self.model.name, "calls": [], "usage": self.meter.usage(), **fields}
        return self._scope.emit(ModelReplied, self._step, text=text, **fields)

    def notify(self, text: str, **facts: Any) -> None:
        self._scope.emit(Notice, self._step, text=text, **facts)

    def sleep(self, seconds: float) -> None:
        self._stop.sleep(min(seconds, self.meter.seconds_left()))

    def fatal_fault(self, reply: AIMessage, why: str) -> ProviderFault:
        """Records a reply that ends the run, with its usage, and returns the fault to raise."""
        name, text = self.model.name, self.record_reply(refusal_in(reply) or reply.text).text
        quoted = f" ({shorten(' '.join(text.split()), 300)})" if text.strip() else ""
        return ProviderFault("fatal", f"{name}: {why}{quoted}")

    def __call__(
        self,
        system: str,
        messages: Sequence[AnyMessage],
        *,
        tools: list[dict[str, Any]] | None = None,
        schema: dict[str, Any] | None = None,
        must_call: bool = False,
        hidden_tools: Sequence[dict[str, Any]] = (),
        wants_name_only: bool = False,
    ) -> AIMessage:
        """Masks the request, records it and sends it. Every request to a model comes this way."""
        mask = self._run.mask
        masked = [mask_message(message, mask) for message in messages]
        system, messages = self._arrange(mask(system), masked)
        tools, schema = mask_schema(tools, mask), mask_schema(schema, mask)
        whole: list[AnyMessage] = [SystemMessage(system), *messages] if system else [*messages]
        self.meter.check_limits(whole, tools)
        self._record(system, messages, tools or [], schema or {})

        spent = self._scope.spent + self.meter.own_spent
        request = ChatRequest(
            whole,
            spent.requests.get(self.model.name, 0),
            tools,
            schema,
            must_call,
            self._options,
            hashlib.sha256((self._run.id or system).encode()).hexdigest()[:32],
            self._agent.step_key(self._step),
            is_public=self.call_format == "native",
            endings=self.endings,
            hidden_tools=hidden_tools,
            wants_name_only=wants_name_only,
        )
        reply = self._send(request)
        self._check(reply, whole)
        return reply

    def _arrange(self, system: str, messages: list[AnyMessage]) -> tuple[str, list[AnyMessage]]:
        """Gives the first message its pictures, and under `--user-only` the system prompt."""
        first, *rest = messages
        pictures = [*self.pictures, *pictures_of(first)]
        if system and self._run.settings.user_only:
            system, first = "", HumanMessage(f"{system}\n\n{first.text}")
        if pictures:
            first = HumanMessage(first.text, additional_kwargs={"pictures": pictures})
        return system, [first, *rest]

    def _record(
        self,
        system: str,
        messages: Sequence[AnyMessage],
        tools: list[dict[str, Any]],
        schema: dict[str, Any],
    ) -> None:
        fields: dict[str, Any] = {"generator": self.model.name, "call_format": self.call_format}
        if self.edit:
            self.edit_key = self._free_edit_key(self._agent.step_key(self._step))
            fields |= {"edit": self.edit, "key": self.edit_key}
        record_request(self._scope, self._step, system, tools, schema, messages, **fields)

    def _check(self, reply: AIMessage, messages: Sequence[AnyMessage]) -> None:
        """Counts the reply, and raises if it can't be stored or is a refusal."""
        call_parts = (part for call in reply.tool_calls for part in call.values())
        if problem := check_storable(reply.text, *call_parts):
            self._count(reply.model_copy(update={"tool_calls": []}), messages)
            raise ProviderFault("malformed", problem)
        self._count(reply, messages)
        ending = stop_reason(reply)
        if ending in ("refusal", "filter"):
            why = "the model refused" if ending == "refusal" else "a content filter stopped it"
            raise self.fatal_fault(reply, f"{why}: reword the task, or use another generator")

    def _free_edit_key(self, step_key: CallKey) -> str:
        """A step that is asked again stores another edit, so its edits are numbered."""
        keys = (step_key.with_note(number) for number in count(1))
        return next(key for key in keys if not self._run.log.find(ModelAsked, key))

    def _send(self, request: ChatRequest) -> AIMessage:
        retries = self._run.settings.retries
        guesses: Iterator[Sequence[str]] | None = None
        suspects: Sequence[str] = ()
        why = ""
        while True:
            attempt = partial(self._attempt_in_turn, self._with_pictures(request, suspects))
            try:
                reply = with_retries(attempt, retries, self.sleep, self.notify)
            except NeedsRepair as refused:
                if str(refused) == "no_pictures" and self.needed_pictures:
                    raise ProviderFault("fatal", f"{self.model.name}: {CANNOT_SEE}") from refused
                self._repair(str(refused), REPAIRS[str(refused)])
            except PictureRefused as refused:
                exempt = [*self.model.left_out, *self.needed_pictures]
                guesses = guesses or guess_refused(
                    request.messages, exempt, are_too_many=refused.are_too_many
                )
                suspects, why = next(guesses, ()), why or str(refused)
                if not suspects:
                    cure = "attach fewer or smaller pictures, or name another model with -G"
                    problem = f"the pictures can't be sent, because of {refused}: {cure}"
                    raise ProviderFault("fatal", f"{self.model.name}: {problem}") from refused
            except (ProviderFault, Halt, AgentLimitReached, KeyboardInterrupt) as error:
                is_asked_again = getattr(error, "kind", "fatal") not in ("fatal", "transient")
                may_fall_back = is_outage(error) and self._agent.fallback  # Its time must count.
                if (self._has_abandoned and not is_asked_again) or may_fall_back:
                    self._record_abandoned_reply()
                raise
            else:
                for name in suspects:
                    self._repair(LEFT_OUT + name, f"leaving out {name}, because of {why}")
                return reply

    def _record_abandoned_reply(self) -> None:
        """Stores what was spent, and as much of a step's reply as the user has seen."""
        is_steps_own = self.call_format != "text"
        shown = "".join(self._shown).strip() if is_steps_own else ""
        self.record_reply(shown, is_partial=bool(shown))

    def _repair(self, repair: str, notice: str) -> None:
        self._run.repairs.setdefault(self.model.name, []).append(repair)
        self.model = self.model.with_repairs([repair])
        self.notify(notice)

    def _with_pictures(self, request: ChatRequest, suspects: Sequence[str]) -> ChatRequest:
        def why_left_out(name: str) -> str:
            if name in self.needed_pictures:
                return ""
            if name in (*self.model.left_out, *suspects):
                return "the server refused it: it may be too large, damaged or one too many"
            return "" if self.model.has_vision else "you can't see pictures"

        shown = attach_pictures(request.messages, self._run.log, why_left_out)
        return replace(request, messages=shown)

    def _attempt_in_turn(self, request: ChatRequest) -> AIMessage:
        """In a batch, waits while a 429 holds back the requests of all rows."""
        shared = self._run.shared_budget
        if not shared:
            return self._attempt(request)
        with shared.throttles[self.model.name].admit(self.sleep):
            return self._attempt(request)

    def _attempt(self, request: ChatRequest) -> AIMessage:
        run, model = self._run, self.model
        if self._has_abandoned:
            self.meter.check_limits(request.messages, request.tools)
        deltas = DeltaStream(run, **self._scope.place(self._step))
        arrival = Arrival(deltas)
        if self._is_reading:  # Notes on a part are not the answer, and must not be shown as one.
            arrival = Arrival(lambda source, text: deltas("reasoning", text))
        messages = cast("Sequence[AnyMessage]", request.messages)
        # Always stream from the embedded engine: it is the only way to stop a reply midway.
        # And only a stream tells a long reply from a dead server.
        if run.on_delta or model.dialect == "llama.cpp" or self._has_abandoned:
            request = replace(request, on_delta=arrival)
        timeout = run.settings.request_timeout or model.request_timeout
        self.meter.requests += 1
        try:
            self.meter.seconds_left()
            sending = start_thread(lambda: model.send(request), daemon=True)
            self._stop.note_wait()
            while not (reply := self._wait(sending, arrival, timeout)):
                self.meter.check_limits(messages, request.tools, arrival.tokens)
            deltas.finish()
            return reply
        except (Exception, Halt, KeyboardInterrupt):
            self._shown = deltas.reply.copy() or self._shown
            if arrival.tokens or arrival.silence >= timeout:  # The vendor bills it all the same.
                self._has_abandoned = True
                self.meter.count_abandoned(messages, arrival.tokens)
            raise
        finally:
            deltas.close()

    def _wait(
        self, sending: Future[AIMessage], arrival: Arrival, timeout: float
    ) -> AIMessage | None:
        """Returns the reply, or None if it is still arriving after `timeout`. Raises on silence."""
        try:
            return self._stop.wait_for(
                sending, min(timeout - arrival.silence, self.meter.seconds_left())
            )
        except TimeoutError:
            self.meter.seconds_left()  # Raises `Halt` if it is the run's time that ran out.
            if arrival.silence < timeout:
                return None
        error = TimeoutError(f"no answer within {timeout:g} s")
        raise classify(error, self.model.name, self.model.generator)

    def _count(self, reply: AIMessage, messages: Sequence[AnyMessage]) -> None:
        counted = self.meter.count_reply(reply, messages)
        read = counted["input_tokens"]
        # Fewer tokens than words means that the server cut the request. No window is under 512.
        may_be_cut = self.model.dialect == "openai" and read >= 512 and not cached_tokens(counted)
        if may_be_cut and read < 0.9 * sum(len(message.text.split()) for message in messages):
            cure = "give it a longer context, or shorten the prompt"
            problem = f"the server cut the request to {read} tokens: {cure}"
            raise ProviderFault("overflow", f"{self.model.name}: {problem}")
