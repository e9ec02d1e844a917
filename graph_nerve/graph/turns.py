"""The start of a turn. Its messages wait in the window, unread, until the next request."""

from langchain_core.messages import AnyMessage

from graph_nerve.agent import Agent
from graph_nerve.core.conversation import hear, is_steering
from graph_nerve.core.events import MemoryLoaded
from graph_nerve.core.outcome import Call
from graph_nerve.core.run import next_goal
from graph_nerve.core.state import NewMessages, State, Window, apply_update
from graph_nerve.core.usage import Usage
from graph_nerve.prompt.known import known_after_telling


def add_turn(agent: Agent, state: State, messages: list[AnyMessage], *, is_chat: bool) -> State:
    """Returns the graph's input for a turn with these new messages. The first has no `state`."""
    is_new_task = "window" not in state
    update = begin_turn(agent, state, messages, is_chat=is_chat, is_new_task=is_new_task)
    heard = (None, 0) if is_new_task else state["window"]["heard"]
    update["window"]["heard"] = hear(messages, heard)
    update["messages"] = NewMessages(messages)
    return apply_update(state, update)


def begin_turn(
    agent: Agent, state: State, messages: list[AnyMessage], *, is_chat: bool, is_new_task: bool
) -> State:
    """Returns the update that begins a turn. A new task starts with an empty window."""
    said = [agent.run.mask(message.text) for message in messages if message.type == "human"]
    goal = state.get("goal", "")
    if said:
        goal = next_goal(goal, said[-1], steers=is_steering(messages[-1]))
    update = State(
        status="running", result=None, gate=None, streaks={}, pending=[], prompt="", goal=goal
    )
    if is_new_task:
        first_said = said[0] if said else ""
        window = _empty_window(agent.task(first_said or "-", agent.scope.variables(state)))
        window["unread"] = [messages]
        window["first_message"] = messages[0].id if messages else None
        update |= State(step=0, usage=Usage().model_dump(), memory=_load_memories(agent))
    else:
        known = known_after_telling(state, state | update)  # The message itself is the new goal.
        window = Window(unread=[*state["window"]["unread"], messages], known=known)
    first_action = agent.tasklet.start_with
    if first_action and (is_new_task or not state["window"].get("opening")):
        key = str(agent.step_key(0).call(1))
        update["pending"] = [Call(name=first_action, args={}, id=key, key=key)]
    update["window"] = window | Window(is_chat=is_chat)
    return update


def _empty_window(task: str) -> Window:
    return Window(
        task=task,
        messages=[],
        opening="",
        known={},
        instructions="",
        summary="",
        was_cut=False,
        has_cut_output=False,
        pinned={},
        pin_sections={},
        seen={},
    )


def _load_memories(agent: Agent) -> dict[str, str]:
    """Returns the memory store's content as it was when the task first began."""
    name = agent.run.memory_store_of(agent.tasklet)
    key = agent.step_key(1)
    if not name:
        return {}
    if loaded := agent.run.log.find(MemoryLoaded, key):
        return loaded.memory
    memory = agent.run.log.load_memories(name)
    return agent.scope.emit(MemoryLoaded, 1, key=key, memory_store=name, memory=memory).memory
