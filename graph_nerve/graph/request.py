"""Building a step's request from the state, so that it fits the context window."""

from dataclasses import dataclass, replace

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from graph_nerve.core.errors import SetupError
from graph_nerve.core.state import ModelUse, State
from graph_nerve.core.text import count_tokens
from graph_nerve.graph import progress
from graph_nerve.graph.agent import Agent
from graph_nerve.prompting import window
from graph_nerve.prompting.formats.choice import FORMATS
from graph_nerve.prompting.formats.contract import Turn
from graph_nerve.prompting.render import system_prompt, task_prompt


@dataclass(frozen=True)
class Draft:
    turn: Turn
    tokens: int
    rewritten: list[AnyMessage] | None
    """The state's messages, if they are new or had to be cut."""
    was_cut: bool
    """Whether the history has been cut, now or earlier."""


def draft(agent: Agent, state: State, use: ModelUse) -> Draft:
    settings, tasklet, messages = agent.session.settings, agent.tasklet, state["messages"]
    call_format, actions = FORMATS[use["call_format"]], agent.actions(state)
    budget = window.request_budget(use["context_window"])
    most_steps = settings.window if isinstance(settings.window, int) else None
    was_cut = state["progress"].get("cut_history", False)

    def rendered(cut: bool) -> str:
        system = system_prompt(tasklet, state, budget // 4, cut=cut, has_actions=bool(actions))
        return str(agent.session.mask(system))

    def fixed_size(turn: Turn) -> int:
        return count_tokens(turn.system + turn.task + call_format.instructions(turn)) + 100

    renew = not messages or state["progress"].get("told") != progress.checksum(state)
    history = window.summarised(messages[2:]) if settings.window == "summary" else messages[2:]
    turn = Turn(
        system=rendered(was_cut) if renew or settings.live_prompt else messages[0].text,
        task=messages[1].text if messages else task_prompt(tasklet, state["prompt"]),
        history=history,
        actions=actions,
    )
    per_step = call_format.TOKENS_PER_STEP
    tokens = fixed_size(turn) + window.size(history, per_step)
    steps = sum(message.type == "ai" for message in history)
    must_cut = bool(history) and (tokens > budget or steps > (most_steps or steps))
    if must_cut:
        turn = replace(turn, system=rendered(True))
        kept = window.cut(history, budget - fixed_size(turn), most_steps, per_step)
        turn = replace(turn, history=kept)
        tokens = fixed_size(turn) + window.size(kept, per_step)
    if tokens > budget or (history and not turn.history):
        raise SetupError(
            f"the task, the system prompt and the actions take about {fixed_size(turn)} tokens, "
            f"too many for a context window of {use['context_window']}: "
            "shorten them, or raise --context-window"
        )
    whole: list[AnyMessage] = [SystemMessage(turn.system), HumanMessage(turn.task), *turn.history]
    return Draft(turn, tokens, whole if must_cut or renew else None, was_cut or must_cut)
