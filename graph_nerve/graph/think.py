"""The think node: render the request, call the model, decode the reply into calls."""

from typing import Any

from langgraph.types import Overwrite

from graph_nerve.core.errors import Halt, SetupError
from graph_nerve.core.events import ModelReplied
from graph_nerve.core.outcome import Call
from graph_nerve.core.state import ModelUse, State
from graph_nerve.core.usage import Usage
from graph_nerve.graph import assist, progress, text_reply
from graph_nerve.graph.agent import Agent, usage_of
from graph_nerve.graph.calls import as_message, reviewed
from graph_nerve.graph.line import Line
from graph_nerve.graph.request import Draft, draft
from graph_nerve.graph.session import Scope
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.models.faults import ProviderFault
from graph_nerve.models.replies import ending_of, without_reasoning
from graph_nerve.prompting.formats.choice import FORMATS, first_format, next_format
from graph_nerve.prompting.formats.contract import Reply


def think(agent: Agent, state: State, generator: GeneratorLike) -> dict[str, Any]:
    session, scope = agent.session, Scope.current()
    opening = State() if state.get("status") == "running" else _opening(agent, state)
    state = state | opening
    step, spent = state["step"] + 1, scope.spent + usage_of(state)
    if reason := session.budget.exceeded(spent):
        raise Halt("limit", reason)
    if session.pause_at is not None and spent.steps >= session.pause_at:
        raise Halt("paused", f"waiting after step {spent.steps}")

    line = Line(session, session.model(generator), step, spent, scope)
    line.pictures = [n for m in state["messages"] for n in m.additional_kwargs.get("pictures", ())]
    line.options = agent.model_options
    line.own_budget, line.own_spent = agent.own_budget, usage_of(state)
    if warning := progress.warning(state["progress"]):
        line.notify(f"warned the model: {warning}")
    if step > 1:
        line.pause(session.settings.sleep)
    reply, request, use = _ask(agent, state, line)

    is_cut = bool(reply.original and ending_of(reply.original) == "length")
    if is_cut:
        reply = _cut_off(reply, line, is_second=state["progress"].get("cut_reply", False))
    key = f"{scope.key}{step}"
    actions = request.turn.actions
    hint = FORMATS[use["call_format"]].HOW_TO_CALL if actions else "Answer in plain text."
    calls = reviewed(reply.calls, actions, key, hint, session.mask)
    said = without_reasoning(reply.text)
    text, written = session.mask(said), reply.original.text if reply.original else ""
    is_evaluated = bool(agent.tasklet.evaluator)
    tally = text_reply.track_text(
        state["progress"], text, calls, actions, is_evaluated=is_evaluated
    )
    if text_reply.is_accepted(tally, actions):
        del calls[0]["problem"]
    invalid = any("problem" in call for call in calls)
    usage = line.usage(steps=1, invalid_replies=int(invalid))
    replied = ModelReplied(
        generator=line.model.name,
        text=text,
        calls=calls,
        written=None if written == said else written,
        usage=usage,
        key=key,
        **scope.stamp(step),
    )
    session.emit(replied)

    is_native = use["call_format"] == "native" and not is_cut
    message = as_message(text, calls, reply.original if is_native else None, session.mask)
    return {
        **opening,
        "messages": Overwrite([*request.rewritten, message]) if request.rewritten else [message],
        # Every checkpoint holds `pending` whole, so the other calls are kept apart.
        "pending": calls[:1],
        **({"calls": calls} if calls[1:] else {}),
        "step": step,
        "usage": (usage_of(state) + usage).model_dump(),
        "progress": progress.after_reply(tally, invalid, request.was_cut)
        | {"told": progress.checksum(state), "cut_reply": is_cut, "calls_left": len(calls) - 1},
        "model": use,
    }


def _cut_off(reply: Reply, line: Line, *, is_second: bool) -> Reply:
    """Half a reply is neither an answer nor a call. The model gets one chance to write less."""
    if reply.original and is_second:
        cure = "raise --max-output-tokens or --context-window, or lower --reasoning-effort"
        raise line.give_up(reply.original, f"two replies in a row were cut off: {cure}")
    problem = "it was cut off at the output limit, so nothing was done. Write less at a time"
    return Reply("", [Call(name="", args={}, problem=problem)], reply.original)


def _opening(agent: Agent, state: State) -> State:
    """A new task. On a thread that had one before, plan, memory and variables carry over."""
    task = agent.task(state)
    return State(prompt=task, messages=[], step=0, usage=Usage().model_dump(), progress={})


def _ask(agent: Agent, state: State, line: Line) -> tuple[Reply, Draft, ModelUse]:
    """Asks until the server takes the request, changing its format or size as it demands."""
    model, forced = line.model, agent.session.settings.call_format
    identity = f"{model.name} {model.context_window} {forced}"
    use = state.get("model")
    if use is None or use["identity"] != identity:
        call_format = (forced or first_format(model)) if agent.actions(state) else "native"
        use = ModelUse(
            identity=identity, call_format=call_format, context_window=model.context_window
        )
    if state.get("status") != "running":
        state = state | State(goal=state["prompt"])
    overflow: ProviderFault | None = None
    while True:
        try:
            request = draft(agent, state, use)
        except SetupError as error:
            raise overflow or error from None
        line.call_format = use["call_format"]
        turn = assist.apply(request.turn, state["progress"], line, agent.session.settings.assist)
        try:
            return FORMATS[use["call_format"]].reply(turn, line), request, use
        except ProviderFault as fault:
            other = None if forced else next_format(use["call_format"], fault.kind, model)
            if fault.kind == "malformed":
                problem = f"we could not read your call: {fault}"
                return Reply("", [Call(name="", args={}, problem=problem)]), request, use
            if fault.kind == "overflow":
                overflow, use = fault, use | {"context_window": request.tokens}
                line.notify(f"shortening the request, because {fault}")
            elif other:
                line.notify(f"the server refuses {use['call_format']} calls: changing to {other}")
                use = use | {"call_format": other}
            else:
                raise
