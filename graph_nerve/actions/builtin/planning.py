"""A numbered plan. Each edit returns what has changed, with the positions."""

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
    added = PlanStep(text=args["step"], done=False)
    return _replace_plan([*plan, added], f"Added as step {len(plan) + 1}.")


@builtin("position", position=_POSITION, affects="state")
def delete_plan_step(args: Args, context: CallContext) -> Outcome:
    """Remove a plan step."""
    before, step, after = _split(args, context)
    position = len(before) + 1
    report = f"Deleted step {position}: {step}"
    if after:
        report += f"\nEach later step has moved up by one. Step {position} is now: "
        report += after[0]["text"]
    return _replace_plan(before + after, report)


@builtin("position", position=_POSITION, affects="state")
def set_step_completed(args: Args, context: CallContext) -> Outcome:
    """Mark a plan step done."""
    before, step, after = _split(args, context)
    plan = [*before, PlanStep(text=step, done=True), *after]
    return _replace_plan(plan, f"Step {len(before) + 1} is done: {step}\n{_describe_next(plan)}")


@builtin("position", position=_POSITION, affects="state")
def set_step_incomplete(args: Args, context: CallContext) -> Outcome:
    """Mark a plan step not done."""
    before, step, after = _split(args, context)
    plan = [*before, PlanStep(text=step, done=False), *after]
    return _replace_plan(plan, f"Step {len(before) + 1} is not done: {step}")


@builtin(affects="state")
def clear_plan(args: Args, context: CallContext) -> Outcome:
    """Empty your plan."""
    return _replace_plan([], "The plan is empty.")


def _split(args: Args, context: CallContext) -> tuple[list[PlanStep], str, list[PlanStep]]:
    """Returns the steps before the call's `position`, that step's text, and the steps after."""
    plan = context.state.get("plan", [])
    position = int(args["position"])
    if not 1 <= position <= len(plan):
        raise Refusal(f"There is no step {position}. {_describe_plan(plan)}")
    return plan[: position - 1], plan[position - 1]["text"], plan[position:]


def _describe_plan(plan: list[PlanStep]) -> str:
    return f"Plan:\n{format_plan(plan)}" if plan else "The plan is empty."


def _describe_next(plan: list[PlanStep]) -> str:
    for position, step in enumerate(plan, 1):
        if not step["done"]:
            return f"The first open step is {position} of {len(plan)}: {step['text']}"
    return "Every step is done."


def _replace_plan(plan: list[PlanStep], report: str) -> Outcome:
    return Outcome(content=report, changes=[SetPlan(steps=plan)])
