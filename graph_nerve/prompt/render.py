"""Rendering the prompt templates."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from graph_nerve.actions.action import Action, find_ending
from graph_nerve.actions.arguments import Schema
from graph_nerve.actions.task_schemas import result_arguments
from graph_nerve.core.changes import format_plan
from graph_nerve.core.state import State, Window, known_jobs
from graph_nerve.core.text import as_text, clip, count_tokens
from graph_nerve.spec.tasklet import Tasklet

CLOCK_LINE = re.compile(r"\n\[clock: [^\n]*\]\Z")
_IN_CHAT = (
    "You are talking with the user, who reads what you write in plain text. Use an action when "
    "you must do something or look something up. Never make up what an action would return."
)
_USE_ACTIONS = "Use an action if one fits the task. Never make up what it would return."


def _describe(schema: Schema) -> str:
    facts = [schema.get("description", "")]
    if "enum" in schema:
        facts.append(f"One of: {', '.join(map(as_text, schema['enum']))}.")
    elif schema.get("type") in ("array", "object"):
        shape = {key: value for key, value in schema.items() if key != "description"}
        facts.append(f"JSON that fits {as_text(shape)}")
    elif schema.get("type", "string") != "string":
        facts.append(f"({schema['type']})")
    if schema.get("default") not in (None, ""):
        facts.append(f"Default: {as_text(schema['default'])}.")
    return " ".join(filter(None, facts))


def _usage(action: Action) -> str:
    named = "".join(
        f' {name}="{name.upper()}"' for name in action.parameters if name != action.main
    )
    if action.main:
        return f"<{action.name}{named}>{action.main.upper()}</{action.name}>"
    return f"<{action.name}{named}/>"


_TEMPLATES = Environment(
    loader=PackageLoader("graph_nerve.prompt"),
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(describe=_describe, usage=_usage)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.j2").render(values).strip()


def system_prompt(
    tasklet: Tasklet,
    briefing: Mapping[str, str],
    state: State,
    tokens: int,
    actions: Mapping[str, Action],
    shorten: Callable[[str, int], str] = clip,
    *,
    answers_in_text: bool = False,
) -> str:
    """Renders the system prompt with the state, and with each briefing clipped to `tokens`."""
    goal, window = state["goal"], state["window"]
    briefing = _with_instructions(briefing, window)
    if "read_output" not in actions:  # Nothing is cut, so a long goal is still there as a message.
        shorten = clip
    shown = {heading: shorten(text, tokens) for heading, text in briefing.items()} | {
        **window.get("pin_sections", {}),
        "Goal": shorten(goal, tokens // 4) if goal != window["task"] else "",
        "Plan": shorten(format_plan(state.get("plan", [])), tokens // 4),
        "Memories": _memories(state.get("memory", {}), tokens // 2, shorten),
        "Running jobs": "\n".join(
            f"{job['number']}. {job['command']}" for job in known_jobs(state) if job["is_running"]
        ),
        "What the user has said, in order": window.get("cut_words", ""),
        "Calls that you have made (read_output shows each output by its id)": window.get(
            "cut_calls", ""
        ),
        "Your notes on the steps that are no longer shown": window["summary"],
        "Thoughts": shorten("\n".join(state.get("thoughts", [])), tokens // 4),
    }
    own = _own_rules(tasklet, actions, is_chat=window["is_chat"], answers_in_text=answers_in_text)
    rules = [*own, *tasklet.guidance]
    return render("system", tasklet=tasklet, rules=rules, state=shown, cut=window["was_cut"])


def is_clipped(briefing: Mapping[str, str], state: State, tokens: int) -> bool:
    """Checks whether the system prompt can show only a part of a briefing or of the plan."""
    sections = _with_instructions(briefing, state["window"]).values()
    plan = format_plan(state.get("plan", []))
    return count_tokens(plan) > tokens // 4 or any(count_tokens(text) > tokens for text in sections)


def authors_prompt(
    tasklet: Tasklet, briefing: Mapping[str, str], window: Window, tokens: int
) -> str:
    """Renders the system prompt for a request that offers no actions and needs no state."""
    sections = _with_instructions(briefing, window)
    shown = {heading: clip(text, tokens) for heading, text in sections.items()}
    return render("system", tasklet=tasklet, rules=tasklet.guidance, state=shown, cut=False)


def _with_instructions(briefing: Mapping[str, str], window: Window) -> dict[str, str]:
    return {**briefing, "Further instructions": window["instructions"]}


def _own_rules(
    tasklet: Tasklet, actions: Mapping[str, Action], *, is_chat: bool, answers_in_text: bool
) -> Iterator[str]:
    """Says how to use the actions and how to end. A lean tasklet that ends on text gets nothing."""
    complete, give_up = (find_ending(actions, status) for status in ("complete", "impossible"))
    if is_chat:
        if actions:
            yield _IN_CHAT
        return
    has_work = any(not action.ends for action in actions.values())
    if has_work and (tasklet.ends_on == "call" or give_up):
        yield _USE_ACTIONS
    if answers_in_text:
        yield "When the task is done, answer in plain text."
        return
    if tasklet.ends_on == "call" and complete:
        yield f"When the task is done, call {complete} with your answer."
    if give_up:
        yield f"If no action can do the task, call {give_up}."


def ask_for_json(output: Schema, actions: Mapping[str, Action]) -> str:
    """Asks for a typed answer. A schema that an action's argument has already is not repeated."""
    for name, action in actions.items():
        if action.ends == "complete" and action.args_schema == result_arguments(output):
            return f"Your answer must be only JSON that fits the result argument of {name}."
    return f"Your answer must be only JSON that fits this schema: {as_text(output)}"


def task_prompt(tasklet: Tasklet, task: str, sent: float) -> str:
    """Adds the time to the task if `time` is used. In the system prompt it would defeat caching."""
    return f"It is now {_format_time(sent)}.\n\n{task}" if "time" in tasklet.namespaces else task


def _memories(memory: dict[str, str], tokens: int, shorten: Callable[[str, int], str]) -> str:
    """Lists the newest memories that fit, and only the keys of the rest, for `recall_memory`."""
    lines, hidden, room = [], [], tokens * 3 // 4
    for key, value in reversed(memory.items()):
        line = f"- {key}: {value}"
        if (size := count_tokens(line)) <= room:
            lines.append(line)
            room -= size + 1
        else:
            hidden.append(key)
    lines.reverse()
    if hidden:
        lines.append(f"Also saved, for recall_memory: {shorten(', '.join(hidden), tokens // 4)}")
    return "\n".join(lines)


def clock_line(time: float, elapsed: float | None) -> str:
    into = "" if elapsed is None else f", {elapsed:.0f} s into the run"
    return f"\n[clock: {_format_time(time)}{into}]"


def seconds_on_clock(line: str) -> int:
    """Returns how far into the run a clock line was written."""
    found = re.search(r"(\d+) s into the run", line)
    return int(found[1]) if found else 0


def _format_time(time: float) -> str:
    return datetime.fromtimestamp(time).astimezone().strftime("%A %Y-%m-%d %H:%M:%S %Z")
