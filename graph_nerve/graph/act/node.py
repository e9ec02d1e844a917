"""The act node: run the next call, or those that may run together, and return their outcomes."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from langchain_core.messages import ToolMessage

from graph_nerve.core.changes import Finish
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.outcome import Call, Outcome, failure
from graph_nerve.core.state import State, usage_of
from graph_nerve.core.usage import Usage
from graph_nerve.graph import old_threads
from graph_nerve.graph.act.evaluator import completes, deny_unless_complete, evaluator_action
from graph_nerve.graph.act.hooks import run_after_call
from graph_nerve.graph.act.questions import ModelQuestions
from graph_nerve.graph.act.run_once import UNKNOWN, perform, run_once
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.fan_out import fan_out, fan_out_graph
from graph_nerve.graph.think.text_reply import ask_after_failure, outcome_of_text
from graph_nerve.graph.think.turns import NOT_RUN
from graph_nerve.prompting.render import clock_line
from graph_nerve.prompting.window import last_step, output_tokens, request_tokens
from graph_nerve.runtime.scope import Scope
from graph_nerve.tools.action import Action, CallContext, Catalog
from graph_nerve.tools.chains import follow_chain
from graph_nerve.tools.output_schema import check_result, read_answer


def act(agent: Agent, state: State) -> dict[str, Any]:
    if not (pending := state.get("pending")):
        return {}
    if old_threads.is_old(state):
        update, state = old_threads.carry_on(agent, state)
        return {**update, **act(agent, state)}
    if (due := agent.backlog.due_before(pending[0]["key"])) and due.type != "user_message":
        return {}
    catalog = agent.catalog(state)
    if (calls := _calls_to_run_together(agent, pending, catalog))[1:]:
        outcomes, usage = _run_together(agent, state, calls, catalog)
    else:
        outcome = _run_call(agent, state, pending[0], catalog.get(pending[0]["name"]))
        if agent.tasklet.evaluator and not outcome.then:
            outcome = _evaluate(agent, state, pending[0], outcome)
        outcomes, usage = [outcome], outcome.usage
    return {
        "outcomes": [outcome.to_state() for outcome in outcomes],
        "usage": (usage_of(state) + usage).model_dump(),
    }


def _calls_to_run_together(agent: Agent, pending: list[Call], catalog: Catalog) -> list[Call]:
    """Returns the pending calls up to the first that must run alone."""

    def is_parallel(call: Call) -> bool:
        action = catalog.get(call["name"])
        return bool(action and action.parallel) and "problem" not in call and "head" not in call

    if agent.tasklet.evaluator or agent.tasklet.max_parallel == 1:
        return []  # An evaluator judges each call before the next.
    return list(takewhile(is_parallel, pending))


def _run_together(
    agent: Agent, state: State, calls: list[Call], catalog: Catalog
) -> tuple[list[Outcome], Usage]:
    def work(scope: Scope, index: int, earlier: Usage) -> tuple[dict[str, Any], Usage]:
        outcome = _run_call(agent.at(scope), state, calls[index], catalog[calls[index]["name"]])
        return outcome.to_state(), outcome.usage

    keys, limit = [call["key"] for call in calls], agent.tasklet.max_parallel
    done, usage = fan_out(fan_out_graph("call"), agent.scope, keys, limit, work)
    outcomes = [Outcome(**one) for one in done]
    failed = next((n for n, one in enumerate(outcomes) if one.error), len(outcomes))
    return [*outcomes[: failed + 1], *map(_withhold_completion, outcomes[failed + 1 :])], usage


def _evaluate(agent: Agent, state: State, call: Call, outcome: Outcome) -> Outcome:
    check = Call(name="evaluator", args={}, key=f"{call['key']}.evaluator")
    unhooked = replace(agent, hooks=())  # The evaluator is no call of the model's.
    # In a chat, text only hands the turn back to the person.
    is_chat_reply = state["window"]["is_chat"] and not call["name"]
    may_deny = completes(outcome) and not is_chat_reply
    evaluator = evaluator_action(agent, call, outcome)
    verdict = _run_call(unhooked, state, check, evaluator, may_deny=may_deny)
    if verdict.error == "denied":
        outcome = outcome.with_fields(
            content="" if call.get("is_private") else outcome.content,
            error="denied",
            changes=[change for change in outcome.changes if change.kind != "finish"],
        )
    return outcome.with_fields(
        content="\n\n".join(filter(None, [outcome.content, verdict.content])),
        changes=outcome.changes + verdict.changes,
        usage=outcome.usage + verdict.usage,
    )


def _run_call(
    agent: Agent, state: State, call: Call, action: Action | None, *, may_deny: bool = False
) -> Outcome:
    """Returns the call's outcome: from the journal if it is there, else by running the call.

    `may_deny` is for the evaluator, when it judges a call that would complete the task.
    """
    artifact = None

    def attempt() -> Outcome:
        nonlocal artifact
        outcome = follow_chain(call, _attempt(agent, action, context), action, agent.catalog(state))
        # The evaluator's call has no id, and may overrule a failure.
        if "id" in call and _an_earlier_call_failed(state):
            outcome = _withhold_completion(outcome)
        if agent.tasklet.output:
            outcome = check_result(outcome, agent.tasklet.output)
        if may_deny:
            outcome = deny_unless_complete(outcome)
        artifact = outcome.artifact
        return outcome.with_fields(usage=outcome.usage + questions.usage)

    if not (finished := agent.run.log.find(ActionFinished, call["key"])):
        spent, size = usage_of(state), state["model"]["context_window"]
        context = replace(
            agent.call_context(call, action, agent.scope.variables(state), spent),
            step=state["step"],
            state=state,
            output_tokens=output_tokens(size),
            request_tokens=request_tokens(size),
            ask_model=(questions := ModelQuestions(agent, call, spent)),
        )
        finished = run_once(agent, action, context, attempt)
    tells_time = "time" in agent.tasklet.namespaces and call["name"]
    clock = clock_line(finished.time, finished.elapsed) if tells_time else ""
    outcome = run_after_call(agent, action.name, call, finished) if action else finished.outcome
    return outcome.with_fields(clock=clock, artifact=artifact)


def _attempt(agent: Agent, action: Action | None, context: CallContext) -> Outcome:
    """Runs the call, or returns an outcome that says why it was not run."""
    state, call = context.state, context.call
    if "problem" in call:
        return failure(call["problem"], "invalid")
    if not call["name"] and agent.ends_on_text(state):
        if agent.doubts_text(state):
            is_typed = bool(agent.tasklet.output)
            return Outcome(content=ask_after_failure(state["streaks"], is_typed=is_typed))
        answer = read_answer(state["streaks"]["text"], agent.tasklet.output)
        return Outcome(changes=[Finish(status="complete", result=answer)])
    if not call["name"]:
        is_evaluated = bool(agent.tasklet.evaluator)
        return outcome_of_text(state["streaks"], agent.actions(state), is_evaluated=is_evaluated)
    if action is None or agent.backlog.has_message():
        was_started = agent.run.log.find(ActionStarted, call["key"]) or "question" in call
        if action is None and not was_started:
            return failure("There is no such action now.")
        return UNKNOWN if was_started else failure(NOT_RUN, "skipped")
    if (action.ends == "complete" or action.completes) and _an_earlier_call_failed(state):
        return failure("Not run, because an earlier call of this reply failed.", "skipped")
    return perform(agent, action, context)


def _withhold_completion(outcome: Outcome) -> Outcome:
    if not completes(outcome):
        return outcome
    note = "The task is not complete, because an earlier call of this reply failed."
    return Outcome(content=f"{outcome.content}\n{note}", usage=outcome.usage, seen=outcome.seen)


def _an_earlier_call_failed(state: State) -> bool:
    results = last_step(state["window"].get("messages", []))
    return any(isinstance(result, ToolMessage) and result.status == "error" for result in results)
