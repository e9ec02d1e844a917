"""The start of a turn: taking the user's new messages into the window."""

import time
from itertools import pairwise, takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from graph_nerve.core.changes import merge
from graph_nerve.core.events import MemoryLoaded
from graph_nerve.core.run import next_goal
from graph_nerve.core.state import State, Window, update_window
from graph_nerve.core.usage import Usage
from graph_nerve.graph import old_threads
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.conversation import (
    find_unheard,
    hear,
    is_steering,
    message_from_user,
    new_id,
)
from graph_nerve.graph.loop_guard import checksum
from graph_nerve.graph.think.messages import adopt_message
from graph_nerve.models.history import filler
from graph_nerve.prompting.window import is_from_user, last_step, split_steps, user_message

NOT_RUN = "Not run, because the user sent a new message."
_STOPPED = "(I was stopped before I could answer.)"
_AT_WORK = "(I have not finished yet.)"
_REMOVE_ALL: Any = RemoveMessage(REMOVE_ALL_MESSAGES)
_EMPTY = Window(messages=[], summary="", instructions="", was_cut=False, has_cut_output=False)
_EMPTY |= Window(pinned={}, pin_sections={}, seen={})


def begin_turn(agent: Agent, state: State) -> tuple[State, State]:
    """Returns the update that begins a turn, if one begins now, and the state after it."""
    if (is_old := old_threads.is_old(state)) and old_threads.is_in_mid_turn(state):
        return old_threads.carry_on(agent, state)
    unheard, prompt = find_unheard(state), state["prompt"]
    if unheard == [] and not prompt and state.get("status") == "running":
        return State(), state
    update = State(status="running", result=None, gate=None, streaks={}, pending=[], prompt="")
    everything, new = state["messages"], state["messages"] if unheard is None else unheard
    if is_old:
        everything = new = old_threads.public_messages(state)
    if is_task := not new or (bool(prompt) and new[-1].type != "human"):
        # `prompt` is a message too, but one that the model reads with no history.
        earlier = None if agent.prompt or agent.tasklet.prompt else state["window"].get("task")
        task = agent.task(prompt or earlier, agent.scope.variables(state))
        new = update["messages"] = [message_from_user(task, [], time.time())]
        everything = [*everything, *new]
    if is_old:
        update["messages"] = [_REMOVE_ALL, *everything]
    if state.get("pending"):  # The input came in place of an answer to an interrupt.
        made_up = _find_made_up_results(state, everything)
        new = [message for message in new if message not in made_up]
        everything = _answer_every_call([said for said in everything if said not in made_up])
        update["messages"] = [_REMOVE_ALL, *everything]
    is_fresh = is_task or unheard is None or "task" not in state["window"]
    window = _take_in(agent, _EMPTY | {"told": None} if is_fresh else state["window"], new)
    window["heard"] = hear(everything)
    window["is_chat"] = not is_task if agent.is_chat is None else agent.is_chat
    said = [agent.run.mask(one.text) for one in new if one.type == "human"]
    steers = is_steering(new[-1])
    update["goal"] = next_goal(state["goal"], said[-1], steers=steers) if said else state["goal"]
    if window["told"] == checksum(state):  # The message itself tells the model of the new goal.
        window["told"] = checksum(state | update)
    if is_fresh:
        window["task"] = agent.task(next(iter(said), "") or "-", agent.scope.variables(state))
        update |= State(step=0, memory=_load_memories(agent))
    if is_fresh or agent.is_chat is None:  # A compiled graph's limits start again.
        update["usage"] = Usage().model_dump()
    if agent.is_chat is None:
        agent.run.budget.spent = Usage()
        update["variables"] = merge(agent.run.variables.inputs, [state["variables"]])
    update["window"] = window
    after = State(
        messages=everything,
        window=update_window(state["window"], [window]),
        memory=merge(state["memory"], [update.get("memory", {})]),
    )
    return update, state | update | after


def _take_in(agent: Agent, window: Window, new: list[AnyMessage]) -> Window:
    """Returns the window with the new messages, in an order that every provider accepts."""
    window, earlier = window.copy(), window["messages"]
    if told := [one.text for one in new if one.type == "system"]:
        window |= Window(
            instructions="\n\n".join([window["instructions"], *told]).strip(), told=None
        )
    added = [adopt_message(agent, one, window) for one in new if one.type != "system"]
    if not earlier and not (added and is_from_user(added[0])):
        added.insert(0, user_message("(The conversation starts here.)"))
    tail = last_step(earlier)
    messages = _answer_every_call(tail + added)
    closed, steers = messages[:1], is_steering(new[-1])
    for before, message in pairwise(messages):
        is_open = before.type == "tool" or (
            bool(tail) and before is tail[-1] and before.type != "ai"
        )
        if is_open and is_from_user(message):
            closed.append(filler(_AT_WORK) if steers else AIMessage(_STOPPED))
        closed.append(message)
    if not earlier:
        return window | {"messages": closed}
    del window["messages"]
    return window | {"added": closed[len(tail) :]}


def _find_made_up_results(state: State, messages: list[AnyMessage]) -> list[AnyMessage]:
    """Returns the results that came with a user's message, for calls that we have not run.

    A front end may close each open call with a result of its own, which claims success.
    """
    if messages[-1].type != "human":
        return []
    waiting = {call["id"] for call in state["pending"]}
    since_reply = takewhile(lambda message: message.type != "ai", reversed(messages))
    return [
        message
        for message in since_reply
        if isinstance(message, ToolMessage) and message.tool_call_id in waiting
    ]


def _answer_every_call(messages: list[AnyMessage]) -> list[AnyMessage]:
    """Adds a result for each call that a new message has overtaken."""
    whole: list[AnyMessage] = []
    for reply, *rest in split_steps(messages):
        results = [one for one in rest if isinstance(one, ToolMessage)]
        answered, fields = {one.tool_call_id for one in results}, {"status": "error"}
        results += [
            ToolMessage(NOT_RUN, id=new_id(), tool_call_id=call["id"], name=call["name"], **fields)
            for call in (reply.tool_calls if isinstance(reply, AIMessage) else [])
            if call["id"] not in answered
        ]
        whole += [reply, *results, *(one for one in rest if one.type != "tool")]
    return whole


def _load_memories(agent: Agent) -> dict[str, str]:
    """Returns the memory store's content as it was when the task first began."""
    scope, key = agent.scope, f"{agent.scope.key}1"
    if not (name := agent.run.memory_store_of(agent.tasklet)):
        return {}
    loaded = agent.run.log.find(MemoryLoaded, key) or scope.emit(
        MemoryLoaded, 1, key=key, memory_store=name, memory=agent.run.log.load_memories(name)
    )
    return loaded.memory
