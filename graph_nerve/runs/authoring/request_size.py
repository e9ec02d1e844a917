"""Estimating what each request of a tasklet holds before its task, with none of its code run."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing

from graph_nerve.actions.action import Catalog
from graph_nerve.actions.builtin.output import read_output
from graph_nerve.actions.catalog import outline_catalog
from graph_nerve.agent import Agent
from graph_nerve.context.scope import Scope
from graph_nerve.core.state import State, Window
from graph_nerve.core.text import as_text, count_tokens
from graph_nerve.graph.setup.briefing import write_briefing
from graph_nerve.prompt.render import ask_for_json, system_prompt
from graph_nerve.runs.options import Options, unstored_context
from graph_nerve.spec.skills import Skill
from graph_nerve.spec.tasklet import Tasklet


def describe_size(tasklet: Tasklet, skills: Mapping[str, Skill]) -> str:
    """Returns the estimated tokens, in all and by part, and what could not be counted."""
    window = Window(task="", instructions="", summary="", is_chat=False, was_cut=False)
    state = State(goal="", window=window)
    with closing(unstored_context(tasklet, Options())) as run:
        catalog = outline_catalog(tasklet, run, skills)
        agent = Agent(tasklet, Scope(run), catalog_for=lambda variables, branch: catalog)
        actions, briefing = agent.actions(state), write_briefing(agent, skills)
        system = system_prompt(tasklet, briefing, state, 10**6, actions)
        sizes = Counter({"system prompt": count_tokens(system)})
        if tasklet.output and agent.ends_on_text(state):
            sizes["output"] = count_tokens(ask_for_json(tasklet.output, actions))
    python = {action.name for box in tasklet.toolboxes for action in box.actions if action.python}
    for part, tokens in _action_sizes(
        {name: action for name, action in actions.items() if name not in python}
    ):
        sizes[part] += tokens
    parts = ", ".join(f"{part} {tokens:,}" for part, tokens in sizes.most_common())
    is_partial = python or any(box.mcp or box.python_sources for box in tasklet.toolboxes)
    left_out = "; MCP and Python actions are not counted" if is_partial else ""
    return f"a request takes about {sizes.total():,} tokens before the task: {parts}{left_out}"


def _action_sizes(actions: Catalog) -> Iterator[tuple[str, int]]:
    for action in actions.values():
        part = action.name if action is read_output else action.namespace or "own actions"
        yield part, count_tokens(as_text(action.definition))
