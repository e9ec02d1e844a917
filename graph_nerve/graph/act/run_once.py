"""Running a call at most once: get it approved, journal its start, run it, journal its end."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from graph_nerve.actions.action import Action, CallContext
from graph_nerve.actions.builtin.output import shorten_output
from graph_nerve.agent import Agent
from graph_nerve.context.deltas import DeltaStream
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.outcome import SHOWN_OUTPUT, Call, Outcome, Refusal, Verdict, failure
from graph_nerve.core.text import as_text, count_tokens, output_id
from graph_nerve.core.usage import Usage
from graph_nerve.graph.act.approval import get_approval
from graph_nerve.graph.act.hooks import denial_by, run_before_call
from graph_nerve.prompt.compaction import room_for_pins
from graph_nerve.prompt.draft import Draft
from graph_nerve.prompt.render import clock_line

UNKNOWN = failure(
    "The run was interrupted while this action was running, and it was not run again. "
    "Its outcome is unknown: check whether it took effect before you repeat it.",
    "unknown",
)


def run_once(
    agent: Agent, action: Action | None, context: CallContext, attempt: Callable[[], Outcome]
) -> ActionFinished:
    """Makes the attempt at a call that the journal has no outcome of, and records its outcome."""
    run, call = agent.run, context.call
    started = time.monotonic()
    outcome = attempt()
    content = run.mask(outcome.content)  # Mask first: the text may be cut or saved to a file.
    shown = _fit_output(agent, context, content, is_pinned=bool(outcome.pinned_as))
    outcome = outcome.with_fields(content=shown, cut=shown != content)
    if outcome.cut:
        outcome = outcome.with_fields(output_id=output_id(content))
    usage = Usage(seconds=max(time.monotonic() - started - outcome.usage.seconds, 0))
    elapsed, clock = None, ""
    if "time" in agent.tasklet.namespaces:
        elapsed = round(run.budget.spent.seconds + usage.seconds)
        clock = clock_line(time.time(), elapsed)
    return agent.scope.emit(
        partial(ActionFinished.of, outcome),
        context.step,
        key=call["key"],
        name=call["name"],
        flush=not (action and action.may_repeat(call["args"])),
        usage=usage,
        elapsed=elapsed,
        clock=clock,
        memory_store=run.memory_store_of(agent.tasklet) if outcome.changes else None,
        max_shown_output=action.max_shown_output if action else SHOWN_OUTPUT,
    )


def _fit_output(agent: Agent, context: CallContext, content: str, *, is_pinned: bool) -> str:
    """Shortens a long output. A pinned one stays whole if the system prompt has room for it."""
    if is_pinned:
        draft = Draft(agent, context.state, context.state["model"])
        if count_tokens(content) <= room_for_pins(draft):
            return content
    return shorten_output(content, context.output_tokens, agent.run.log)


def perform(agent: Agent, action: Action, context: CallContext) -> Outcome:
    """Runs the action, unless a crash has cut it short before, or a hook or a person says no."""
    run, call = agent.run, context.call
    started = run.log.find(ActionStarted, call["key"])
    if started and (action.is_withheld or not action.may_repeat(call["args"])):
        return UNKNOWN
    if action.is_withheld:
        return failure("Not run: this run is read-only, and it is not declared so.", "refused")
    note = ""
    try:
        if "question" in call:
            answer = agent.scope.ask_user(call["question"], call["key"], context.step)
            call = call | {"answers": [*call["answers"], answer]}
        elif started is None:
            cleared = _clear(agent, action, context)
            if isinstance(cleared, Outcome):
                return cleared
            call, note = cleared
        elif started.args != call["args"]:  # A person edited the call when they approved it.
            call, note = _edit(call, action, Call(name=call["name"], args=started.args))
    except Refusal as refusal:
        return failure(str(refusal), "refused")
    context.stop.check()
    agent.scope.emit(
        ActionStarted,
        context.step,
        flush=not action.may_repeat(call["args"]),
        key=call["key"],
        name=call["name"],
        args=call["args"],
        is_counted=action.is_counted and "question" not in call,  # It counted before it asked.
    )
    deltas = DeltaStream(run, key=call["key"], **agent.scope.place(context.step))
    context = replace(context, call=call, on_output=deltas if run.on_delta else None)
    outcome = action.perform(call["args"], context).truncate(run.mask, context.output_bytes)
    deltas.finish()
    return outcome.with_fields(content=note + outcome.content) if note else outcome


def _clear(agent: Agent, action: Action, context: CallContext) -> Outcome | tuple[Call, str]:
    """Has guards and a person judge the call. Returns a denial, or the call and a note on it."""
    call = context.call
    if denial := agent.run.denials.get(call["key"]):
        return _denied(denial)
    guards = run_before_call(agent, action, context, call)
    if denied := denial_by(guards):
        return denied
    verdict = get_approval(agent, action, context, guards)
    if not verdict.approved:
        return _denied(verdict)
    if not verdict.edit:
        return call, ""
    call, note = _edit(call, action, verdict.edit)
    if denied := denial_by(run_before_call(agent, action, context, call)):
        return denied.with_fields(content=note + denied.content)
    return call, note


def _denied(verdict: Verdict) -> Outcome:
    reason = f" They said: {verdict.reason}" if verdict.reason else ""
    return failure(f"The user did not allow this call, so it was not run.{reason}", "denied")


def _edit(call: Call, action: Action, edit: Call) -> tuple[Call, str]:
    """Returns the call as a person has changed it, and a line that tells the model."""
    if edit["name"] != call["name"]:
        raise Refusal(f"Not run: the user wants {edit['name']} {as_text(edit['args'])} instead.")
    args = action.check(edit["args"])
    return call | {"args": args}, f"[The user changed the arguments to {as_text(args)}.]\n"
