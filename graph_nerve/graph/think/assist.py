"""Help for small models: a few rules that narrow what the next reply can be.

A rule sees only which actions exist and how earlier calls went, never any wording. The model still
chooses the call, and giving up is always among its choices.
"""

from dataclasses import replace

from langchain_core.messages import AIMessage, AnyMessage

from graph_nerve.actions.builtin.output import read_output
from graph_nerve.agent import Agent
from graph_nerve.core.state import State
from graph_nerve.graph.think.requester import Requester
from graph_nerve.prompt.formats.base import Prompt, Reply
from graph_nerve.prompt.render import CLOCK_LINE
from graph_nerve.prompt.window import is_from_user, last_step
from graph_nerve.spec.namespaces import DEFAULT_NAMESPACES

LONG_RUN = 10
"""The steps after which a run may need a plan and memories."""


def apply(agent: Agent, state: State, prompt: Prompt, requester: Requester) -> Prompt:
    """Applies the rules to the prompt. Unless a flag says, only the embedded model gets them."""
    is_wanted = agent.run.settings.assist
    if is_wanted is None:
        is_wanted = requester.model.dialect == "llama.cpp"
    if is_wanted:
        for rule in (no_pager, few_actions, no_endings, after_failure, after_text):
            prompt = rule(agent, state, prompt, requester)
    return prompt


def ask_in_full(prompt: Prompt, reply: Reply, requester: Requester) -> Prompt | None:
    """Returns the prompt for a whole call, if the model has only named an action that does work.

    It shows the endings: a model that sees only the work is likely to pick some that is not wanted.
    """
    if not prompt.wants_name_only or prompt.actions[reply.calls[0]["name"]].ends:
        return None
    text = f"the model chose {reply.calls[0]['name']}: asking again, with the ways to end in view"
    requester.notify(text, level="info", assist="after_text")
    return replace(prompt, hidden=(), wants_name_only=False)


def no_pager(agent: Agent, state: State, prompt: Prompt, requester: Requester) -> Prompt:
    others = {name: action for name, action in prompt.actions.items() if action is not read_output}
    if len(others) == len(prompt.actions) or state["window"]["has_cut_output"]:
        return prompt
    if not state["step"]:
        text = "read_output, which pages through long outputs, is not offered until there is one"
        requester.notify(text, level="info", assist="no_pager")
    return replace(prompt, actions=others)


def few_actions(agent: Agent, state: State, prompt: Prompt, requester: Requester) -> Prompt:
    """Holds back the default namespaces that the author has not named, while the run is short."""
    tasklet = agent.tasklet
    named = {"task", *(name for box in tasklet.toolboxes for name in box.using)}
    if tasklet.memory_store or state["memory"]:
        named.add("memory")
    held = [name for name in DEFAULT_NAMESPACES if name not in named]
    others = {
        name: action for name, action in prompt.actions.items() if action.namespace not in held
    }
    is_long = state["step"] >= LONG_RUN or state["window"]["was_cut"]
    if is_long or len(others) == len(prompt.actions):
        return prompt
    if not state["step"]:
        text = f"{', '.join(held)} are offered from step {LONG_RUN + 1}, unless 'using' names them"
        requester.notify(text, level="info", assist="few_actions")
    history = [*map(_without_clock, prompt.history)] if "time" in held else prompt.history
    return replace(prompt, actions=others, history=history)


def _without_clock(message: AnyMessage) -> AnyMessage:
    """The clock line belongs to `time`, and a small model copies it into its answers."""
    if message.type != "tool":
        return message
    return message.model_copy(update={"content": CLOCK_LINE.sub("", message.text)})


def no_endings(agent: Agent, state: State, prompt: Prompt, requester: Requester) -> Prompt:
    """Only tells the user. The draft hides the endings, as that changes the system prompt too."""
    if prompt.hidden and not state["step"]:
        text = "the model answers in text, and is then asked how the task ended"
        requester.notify(text, level="info", assist="no_endings")
    return prompt


def after_failure(agent: Agent, state: State, prompt: Prompt, requester: Requester) -> Prompt:
    if "error" not in (_last_statuses(prompt) or ()):
        return prompt
    return _require_call(prompt, requester, "after_failure", "a call failed")


def after_text(agent: Agent, state: State, prompt: Prompt, requester: Requester) -> Prompt:
    if _last_statuses(prompt) != []:
        return prompt
    has_text = state["streaks"].get("texts", 0) > 0
    if prompt.hidden and not has_text:  # The reply was empty or cut off, so no answer is there yet.
        return prompt
    forced = _require_call(prompt, requester, "after_text", "the reply used no action")
    if has_text and agent.bare_endings(state):  # The model need not write its answer again.
        forced = replace(forced, wants_name_only=True)
    if not (forced.must_call and _only_repeated_itself(prompt)):
        return forced
    text = "the last required call only repeated an earlier one, so this one must end the task"
    requester.notify(text, level="info", assist="after_text")
    return replace(
        forced, actions={name: action for name, action in prompt.actions.items() if action.ends}
    )


def _only_repeated_itself(prompt: Prompt) -> bool:
    """Checks whether the step between the last two text replies only repeated earlier calls.

    The loop guard misses such a repeat if its results differ.
    """
    steps = [
        [(call["name"], call["args"]) for call in message.tool_calls]
        for message in prompt.history
        if isinstance(message, AIMessage)
    ]
    if len(steps) <= 3:
        return False
    *earlier, calls_before, required_calls, _ = steps
    return not calls_before and bool(required_calls) and required_calls in earlier


def _last_statuses(prompt: Prompt) -> list[str] | None:
    """Returns how the last reply's calls went, or None if the user has spoken since."""
    if not prompt.history or is_from_user(prompt.history[-1]):
        return None
    return [result.status for result in last_step(prompt.history) if result.type == "tool"]


def _require_call(prompt: Prompt, requester: Requester, rule: str, why: str) -> Prompt:
    """Requires a call, if the server can force one and some action lets the model give up."""
    model = requester.model
    by_format = {"json": model.dialect, "native": model.dialect == "openai" or model.opens_calls}
    can_give_up = any(action.ends == "impossible" for action in prompt.actions.values())
    if not (can_give_up and by_format.get(requester.call_format)):
        return prompt
    requester.notify(f"{why}, so the next reply must be a call", level="info", assist=rule)
    return replace(prompt, must_call=True)
