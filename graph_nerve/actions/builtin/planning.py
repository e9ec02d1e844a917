"""A numbered plan. Each edit returns the whole plan."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.core.changes import PlanStep, SetPlan, format_plan
from graph_nerve.core.outcome import Outcome, Refusal

_MAX_STEPS = 100
_POSITION = {"type": "integer"}


@builtin("step", step=text() | {"minLength": 1}, affects="state")
def add_plan_step(args: Args, context: CallContext) -> Outcome:
    """Add to your plan."""
    plan = context.state.get("plan", [])
    if len(plan) >= _MAX_STEPS:  # Each edit stores the whole plan.
        raise Refusal(f"A plan has {_MAX_STEPS} steps at most: delete some first.")
    return _replace_plan([*plan, {"text": args["step"], "done": False}])


@builtin("position", position=_POSITION, affects="state")
def delete_plan_step(args: Args, context: CallContext) -> Outcome:
    """Remove a plan step."""
    before, _, after = _split(args, context)
    return _replace_plan(before + after)


@builtin("position", position=_POSITION, affects="state")
def set_step_completed(args: Args, context: CallContext) -> Outcome:
    """Mark a plan step done."""
    before, step, after = _split(args, context)
    return _replace_plan([*before, {"text": step, "done": True}, *after])


@builtin("position", position=_POSITION, affects="state")
def set_step_incomplete(args: Args, context: CallContext) -> Outcome:
    """Mark a plan step not done."""
    before, step, after = _split(args, context)
    return _replace_plan([*before, {"text": step, "done": False}, *after])


@builtin(affects="state")
def clear_plan(args: Args, context: CallContext) -> Outcome:
    """Empty your plan."""
    return _replace_plan([])


def _split(args: Args, context: CallContext) -> tuple[list[PlanStep], str, list[PlanStep]]:
    """Returns the steps before the call's `position`, that step's text, and the steps after."""
    plan = context.state.get("plan", [])
    position = int(args["position"])
    if not 1 <= position <= len(plan):
        raise Refusal(f"There is no step {position}. {_describe_plan(plan)}")
    return plan[: position - 1], plan[position - 1]["text"], plan[position:]


def _describe_plan(plan: list[PlanStep]) -> str:
    return f"Plan:\n{format_plan(plan)}" if plan else "The plan is empty."


def _replace_plan(plan: list[PlanStep]) -> Outcome:
    return Outcome(content=_describe_plan(plan), changes=[SetPlan(steps=plan)])
