"""Getting one call's outcome: from the journal if it is there, and else by making the call."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage

from graph_nerve.actions.action import Action, CallContext
from graph_nerve.actions.chains import follow_chain
from graph_nerve.actions.task_schemas import check_result, read_answer
from graph_nerve.agent import Agent
from graph_nerve.core.changes import Finish
from graph_nerve.core.conversation import NOT_RUN
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.outcome import Call, Outcome, failure
from graph_nerve.core.state import State, usage_of
from graph_nerve.graph.act.evaluator import completes, deny_unless_complete
from graph_nerve.graph.act.hooks import run_after_call
from graph_nerve.graph.act.long_result import add_found
from graph_nerve.graph.act.questions import ModelQuestions
from graph_nerve.graph.act.run_once import UNKNOWN, perform, run_once
from graph_nerve.graph.migrations import old_steps
from graph_nerve.graph.think.text_reply import ASK_TO_NAME, ask_after_failure, outcome_of_text
from graph_nerve.prompt.window import last_step, output_tokens, request_tokens


def outcome_of(
    agent: Agent, state: State, call: Call, action: Action | None, *, may_deny: bool = False
) -> Outcome:
    """`may_deny` is for the evaluator, when it judges a call that would complete the task."""
    finished, artifact = agent.run.log.find(ActionFinished, call["key"]), None
    if finished is None:
        agent.run.journal.require_no_step_after(agent.scope.key, state["step"])
        finished, artifact = _make_call(agent, state, call, action, may_deny=may_deny)
    outcome = run_after_call(agent, action.name, call, finished) if action else finished.outcome
    if finished.cut and not finished.output_id:
        outcome = outcome.with_fields(output_id=old_steps.output_id_of(finished))
    clock = ""
    if call["name"] and "time" in agent.tasklet.namespaces:
        clock = finished.clock or old_steps.clock_of(finished)
    return outcome.with_fields(clock=clock, artifact=artifact)


def withhold_completion(outcome: Outcome) -> Outcome:
    """Keeps a call from completing the task, for when an earlier call of its reply has failed."""
    if not completes(outcome):
        return outcome
    note = "The task is not complete, because an earlier call of this reply failed."
    return Outcome(content=f"{outcome.content}\n{note}", usage=outcome.usage, seen=outcome.seen)


def _make_call(
    agent: Agent, state: State, call: Call, action: Action | None, *, may_deny: bool
) -> tuple[ActionFinished, Any]:
    """Returns the outcome's event, and a LangChain tool's artifact, which is never stored."""
    spent, context_window = usage_of(state), state["model"]["context_window"]
    questions = ModelQuestions(agent, call, spent)
    context = replace(
        agent.call_context(call, action, agent.scope.variables(state), spent),
        step=state["step"],
        state=state,
        output_tokens=output_tokens(context_window),
        is_handed_on=bool(action and (action.completes or action.then or call.get("completes"))),
        request_tokens=request_tokens(context_window),
        ask_model=questions,
    )
    artifact = None

    def attempt() -> Outcome:
        nonlocal artifact
        outcome = follow_chain(call, _attempt(agent, action, context), action, agent.catalog(state))
        is_the_models = "id" in call  # The evaluator's call is not, and may overrule a failure.
        if is_the_models and _an_earlier_call_failed(state):
            outcome = withhold_completion(outcome)
        outcome = add_found(outcome, state["window"], agent.tasklet.output)
        if agent.tasklet.output:
            outcome = check_result(outcome, agent.tasklet.output)
        if may_deny:
            outcome = deny_unless_complete(outcome)
        artifact = outcome.artifact
        return outcome.with_fields(usage=outcome.usage + questions.usage)

    finished = run_once(agent, action, context, attempt)
    return finished, artifact


def _attempt(agent: Agent, action: Action | None, context: CallContext) -> Outcome:
    """Runs the call, or returns an outcome that says why it was not run."""
    state, call = context.state, context.call
    if "problem" in call:
        return failure(call["problem"], "invalid")
    if not call["name"]:
        return _answer_text(agent, state)
    if action is None or agent.has_new_message():
        if agent.run.log.find(ActionStarted, call["key"]) or "question" in call:
            return UNKNOWN
        if action is None:
            return failure("There is no such action now.")
        return failure(NOT_RUN, "skipped")
    if (action.ends == "complete" or action.completes) and _an_earlier_call_failed(state):
        return failure("Not run, because an earlier call of this reply failed.", "skipped")
    return perform(agent, action, context)


def _answer_text(agent: Agent, state: State) -> Outcome:
    """Returns what comes of a reply that has text and no call."""
    streaks, tasklet = state["streaks"], agent.tasklet
    if not agent.ends_on_text(state):
        if agent.bare_endings(state):
            return Outcome(content=ASK_TO_NAME)
        return outcome_of_text(streaks, agent.actions(state), is_evaluated=bool(tasklet.evaluator))
    if agent.doubts_text(state):
        return Outcome(content=ask_after_failure(streaks, is_typed=bool(tasklet.output)))
    answer = read_answer(streaks["text"], tasklet.output)
    return Outcome(changes=[Finish(status="complete", result=answer)])


def _an_earlier_call_failed(state: State) -> bool:
    results = last_step(state["window"].get("messages", []))
    return any(isinstance(result, ToolMessage) and result.status == "error" for result in results)
