"""Building a step's prompt from the state, so that it fits the context window."""

from dataclasses import dataclass, replace

from langchain_core.messages import AnyMessage, HumanMessage, SystemMessage

from graph_nerve.core.errors import SetupError
from graph_nerve.core.state import ModelProfile, State
from graph_nerve.core.text import count_tokens
from graph_nerve.graph import loop_guard
from graph_nerve.graph.agent import Agent
from graph_nerve.prompting import window
from graph_nerve.prompting.formats.base import Prompt
from graph_nerve.prompting.formats.choice import FORMATS
from graph_nerve.prompting.render import system_prompt, task_prompt


@dataclass(frozen=True)
class FittedPrompt:
    prompt: Prompt
    tokens: int
    rewritten: list[AnyMessage] | None
    """The messages to replace the state's, if the prompt was rendered anew or had to be cut."""
    was_cut: bool
    """Whether the history has been cut, now or earlier."""


def fit_prompt(agent: Agent, state: State, use: ModelProfile) -> FittedPrompt:
    settings, tasklet, messages = agent.run.settings, agent.tasklet, state["messages"]
    call_format, actions = FORMATS[use["call_format"]], agent.actions(state)
    room = window.request_tokens(use["context_window"])
    most_steps = settings.window if isinstance(settings.window, int) else None
    was_cut = state["progress"].get("cut_history", False)

    def render_system(cut: bool) -> str:
        system = system_prompt(tasklet, state, room // 4, cut=cut, has_actions=bool(actions))
        return str(agent.run.mask(system))

    def fixed_size(prompt: Prompt) -> int:
        return count_tokens(prompt.system + prompt.task + call_format.instructions(prompt)) + 100

    renew = not messages or state["progress"].get("told") != loop_guard.checksum(state)
    history = (
        window.drop_old_outputs(messages[2:]) if settings.window == "summary" else messages[2:]
    )
    prompt = Prompt(
        system=render_system(was_cut) if renew or settings.live_prompt else messages[0].text,
        task=messages[1].text if messages else task_prompt(tasklet, state["prompt"]),
        history=history,
        actions=actions,
    )
    per_step = call_format.TOKENS_PER_STEP
    tokens = fixed_size(prompt) + window.count_message_tokens(history, per_step)
    steps = sum(message.type == "ai" for message in history)
    must_cut = bool(history) and (tokens > room or steps > (most_steps or steps))
    if must_cut:
        prompt = replace(prompt, system=render_system(True))
        kept = window.trim_history(history, room - fixed_size(prompt), most_steps, per_step)
        prompt = replace(prompt, history=kept)
        tokens = fixed_size(prompt) + window.count_message_tokens(kept, per_step)
    if tokens > room or (history and not prompt.history):
        raise SetupError(
            f"the task, the system prompt and the actions take about {fixed_size(prompt)} tokens, "
            f"too many for a context window of {use['context_window']}: "
            "shorten them, or raise --context-window"
        )
    whole: list[AnyMessage] = [
        SystemMessage(prompt.system),
        HumanMessage(prompt.task),
        *prompt.history,
    ]
    return FittedPrompt(prompt, tokens, whole if must_cut or renew else None, was_cut or must_cut)
