"""The tasklet's evaluator: a program that says after each action whether the task is done."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from graph_nerve.actions.action import Action, CallContext, Catalog
from graph_nerve.actions.arguments import object_schema
from graph_nerve.actions.process import run_program
from graph_nerve.agent import Agent
from graph_nerve.core.changes import Finish, merge, to_state_update
from graph_nerve.core.errors import SetupError
from graph_nerve.core.outcome import Call, Outcome, failure, too_long_to
from graph_nerve.core.text import as_text
from graph_nerve.core.values import is_cut
from graph_nerve.core.variables import Variables
from graph_nerve.prompt.render import CLOCK_LINE
from graph_nerve.prompt.window import split_steps
from graph_nerve.spec.references import fill, fill_all

COMPLETES_TASK = 42


def evaluator_action(agent: Agent, call: Call, latest: Outcome) -> Action:
    """Wraps the evaluator as an action, so that it is journalled, timed, masked and shown."""
    return Action(
        name="evaluator",
        description="",
        args_schema=object_schema(),
        handler=lambda args, context: _evaluate(agent, call, latest, context),
        idempotent=True,
        is_internal=True,
    )


def completes(outcome: Outcome) -> bool:
    return to_state_update(outcome.changes).get("status") == "complete"


def deny_unless_complete(verdict: Outcome) -> Outcome:
    """Returns the verdict on a call that would complete the task: a yes, or else a denial.

    The denial is journalled as such, so a replay reads whether the completion was overruled.
    """
    if completes(verdict):
        return verdict
    denial = "The task is not complete: the evaluator has not accepted it."
    return failure(f"{denial}\n{verdict.content}".strip(), "denied")


def _evaluate(agent: Agent, call: Call, latest: Outcome, context: CallContext) -> Outcome:
    tasklet, state = agent.tasklet, context.state
    assert tasklet.evaluator
    task, *history = state["window"]["messages"]
    known = context.mask(dict(context.variables.state))
    variables = merge(known, [to_state_update(latest.changes).get("variables", {})])
    report = {
        "globals": context.variables.inputs,
        "variables": dict(Variables(inputs=context.variables.inputs, state=variables)),
        "chat": {
            "system_prompt": state["window"]["system"],
            "prompt": task.text,
            "history": {"messages": list(_messages(agent.actions(state), history, latest.content))},
        },
    }
    words = [
        fill(word, replace(context.variables, defined=variables))
        for word in tasklet.evaluator.command
    ]
    env, stdin = fill_all(tasklet.env, context.variables), json.dumps(report).encode()
    controls = context.timeout, context.stop, context.workspace.sandbox
    try:
        ran = run_program(
            words, tasklet.folder, env, *controls, context.variables.withheld, stdin=stdin
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise SetupError(f"can't run the evaluator {words[0]}: {cause}") from None
    feedback = ran.stdout.strip()
    if ran.code == COMPLETES_TASK:
        output = _whole_output(latest, context) if call["name"] else history[-1].text
        result = _choose_result(latest, feedback, output)
        if isinstance(result, str) and is_cut(result):
            return too_long_to("be the result")
        return Outcome(content=feedback, changes=[Finish(status="complete", result=result)])
    if ran.code is None:
        return failure("The evaluator ran out of time.", "timeout")
    if ran.code and not feedback:
        return failure(f"{ran.stderr.strip()}\n[exit code {ran.code}]".strip())
    return Outcome(content=feedback)


def _whole_output(latest: Outcome, context: CallContext) -> str:
    """Returns a call's output, of which its `content` may have only the head and tail."""
    if not latest.output_id:
        return latest.content
    whole = context.log.read_file(f"output-{latest.output_id}")
    return whole.decode() if whole else latest.content


def _choose_result(latest: Outcome, feedback: str, output: str) -> Any:
    """Prefers the model's own result, then what the evaluator printed, then the call's output."""
    update = to_state_update(latest.changes)
    if update.get("status") == "complete":
        return update["result"]
    has_given_up = "status" in update
    return feedback if has_given_up else feedback or output


def _messages(actions: Catalog, history: list[AnyMessage], latest: str) -> Iterator[dict[str, Any]]:
    """Yields the history in Nerve's format: each call, then its feedback."""
    steps = split_steps(history)
    for step in steps:
        reply, *results = step
        texts = [CLOCK_LINE.sub("", result.text) for result in results]
        if step is steps[-1]:
            texts.append(latest)
        calls = reply.tool_calls if isinstance(reply, AIMessage) else []
        described = [
            {"tool_call": _tool_call(actions, call["name"], call["args"])} for call in calls
        ]
        for call, text in zip(described or [{}], texts, strict=False):
            yield {"type": "agent", "data": {"content": reply.text, **call}}
            if call or text:
                yield {"type": "feedback", "data": {**call, "result": {"Text": text}}}


def _tool_call(actions: Catalog, name: str, args: dict[str, Any]) -> dict[str, Any]:
    named = {key: as_text(value) for key, value in args.items()}
    main = actions[name].main if name in actions else None
    parts = {"argument": named.pop(main or "", None), "named_arguments": named or None}
    return {"tool_name": name} | {key: part for key, part in parts.items() if part is not None}
