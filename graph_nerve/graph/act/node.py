"""The act node: run the next call, or those that may run together, and return their outcomes."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from graph_nerve.actions.action import Catalog
from graph_nerve.agent import Agent
from graph_nerve.context.scope import Scope
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.state import State, usage_of
from graph_nerve.core.usage import Usage
from graph_nerve.graph.act.call import outcome_of, withhold_completion
from graph_nerve.graph.act.evaluator import completes, evaluator_action
from graph_nerve.graph.act.first_action import run_first_action
from graph_nerve.graph.fan_out import fan_out, fan_out_graph


def act(agent: Agent, state: State) -> State:
    """Makes the next pending call, or the next several if they may run together.

    It reads `pending` and the journal, and makes no call that the journal has an outcome of. It
    writes `outcomes` and the usage, and changes no goal, plan or memory: update_state does that.
    """
    pending = state.get("pending")
    if not pending:
        return State()
    interlude = agent.interlude_before(pending[0]["key"])
    if interlude and interlude.type != "user_message":  # A message skips the calls instead.
        return State()  # The driver applies it first.
    if state["step"] == 0:  # The tasklet's `start_with` runs before any request.
        return run_first_action(agent, state, pending[0])

    catalog = agent.catalog(state)
    calls = _calls_to_run_together(agent, pending, catalog)
    if len(calls) > 1:
        outcomes, usage = _run_together(agent, state, calls, catalog)
    else:
        outcome = _run_alone(agent, state, pending[0], catalog)
        outcomes, usage = [outcome], outcome.usage
    return State(
        outcomes=[outcome.to_state() for outcome in outcomes],
        usage=(usage_of(state) + usage).model_dump(),
    )


def _calls_to_run_together(agent: Agent, pending: list[Call], catalog: Catalog) -> list[Call]:
    """Returns the pending calls up to the first that must run alone."""

    def is_parallel(call: Call) -> bool:
        action = catalog.get(call["name"])
        is_invalid, is_later_link = "problem" in call, "head" in call
        return bool(action and action.parallel) and not is_invalid and not is_later_link

    if agent.tasklet.evaluator or agent.tasklet.max_parallel == 1:
        return []  # An evaluator judges each call before the next.
    return list(takewhile(is_parallel, pending))


def _run_together(
    agent: Agent, state: State, calls: list[Call], catalog: Catalog
) -> tuple[list[Outcome], Usage]:
    def run_call(scope: Scope, index: int, earlier: Usage) -> tuple[dict[str, Any], Usage]:
        call = calls[index]
        outcome = outcome_of(agent.at(scope), state, call, catalog[call["name"]])
        return outcome.to_state(), outcome.usage

    keys, limit = [call["key"] for call in calls], agent.tasklet.max_parallel
    results, usage = fan_out(fan_out_graph("call"), agent.scope, keys, limit, run_call)
    outcomes, has_failed = [], False
    for fields in results:
        outcome = Outcome(**fields)
        outcomes.append(withhold_completion(outcome) if has_failed else outcome)
        has_failed = has_failed or bool(outcome.error)
    return outcomes, usage


def _run_alone(agent: Agent, state: State, call: Call, catalog: Catalog) -> Outcome:
    outcome = outcome_of(agent, state, call, catalog.get(call["name"]))
    if agent.tasklet.evaluator and not outcome.then:  # A chain is judged after its last link.
        return _evaluate(agent, state, call, outcome)
    return outcome


def _evaluate(agent: Agent, state: State, call: Call, outcome: Outcome) -> Outcome:
    """Returns the call's outcome with the evaluator's verdict, which has the last word."""
    check = Call(name="evaluator", args={}, key=CallKey(call["key"]).evaluator())
    unhooked = replace(agent, hooks=())  # The evaluator is no call of the model's.
    # In a chat, text only hands the turn back to the person.
    is_chat_reply = state["window"]["is_chat"] and not call["name"]
    may_deny = completes(outcome) and not is_chat_reply
    evaluator = evaluator_action(agent, call, outcome)
    verdict = outcome_of(unhooked, state, check, evaluator, may_deny=may_deny)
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
