"""Finding a compiled graph's new turn in its state, where LangGraph has put the caller's input."""

import time
from itertools import takewhile
from typing import Any

from langchain_core.messages import AnyMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from graph_nerve.agent import Agent
from graph_nerve.core.changes import merge
from graph_nerve.core.conversation import hear, message_from_user
from graph_nerve.core.state import State, apply_update, join_updates
from graph_nerve.core.usage import Usage
from graph_nerve.graph.migrations.old_threads import upgrade_thread
from graph_nerve.graph.turns import begin_turn
from graph_nerve.prompt.window import answer_every_call


def take_input(agent: Agent, state: State) -> State:
    """Returns the update that think needs first: the start of a turn, if the input begins one."""
    upgrade = upgrade_thread(agent, state, is_resumed=False)
    state = apply_update(state, upgrade)
    unheard = _find_unheard(state)
    if unheard == [] and not state["prompt"] and state.get("status") == "running":
        return upgrade
    return join_updates(upgrade, _begin_turn(agent, state, unheard))


def _begin_turn(agent: Agent, state: State, unheard: list[AnyMessage] | None) -> State:
    conversation, written = state["messages"], list[Any]()
    new = conversation if unheard is None else unheard
    is_from_prompt = not new or (bool(state["prompt"]) and new[-1].type != "human")
    if is_from_prompt:  # A `prompt` is a message too, which the model reads with no history.
        new = written = [_task_message(agent, state)]
        conversation = [*conversation, *new]
    if state.get("pending"):  # The input came in place of an answer to an interrupt.
        made_up = _find_made_up_results(state, conversation)
        new = [message for message in new if message not in made_up]
        conversation = answer_every_call([said for said in conversation if said not in made_up])
        written = [RemoveMessage(REMOVE_ALL_MESSAGES), *conversation]

    is_new_task = is_from_prompt or unheard is None or "task" not in state["window"]
    update = begin_turn(agent, state, new, is_chat=not is_from_prompt, is_new_task=is_new_task)
    update["window"]["heard"] = hear(conversation)
    if written:
        update["messages"] = written
    update["variables"] = merge(agent.run.variables.inputs, [state["variables"]])
    # The limits start again at each turn.
    update["usage"], agent.run.budget.spent = Usage().model_dump(), Usage()
    return update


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


def _task_message(agent: Agent, state: State) -> AnyMessage:
    has_own_task = agent.prompt or agent.tasklet.prompt
    earlier_task = None if has_own_task else state["window"].get("task")
    task = agent.task(state["prompt"] or earlier_task, agent.scope.variables(state))
    return message_from_user(task, [], time.time())


def _find_unheard(state: State) -> list[AnyMessage] | None:
    """Returns the messages that are new to the window, or None if earlier ones have changed."""
    messages = state["messages"]
    last_id, checksum = state["window"].get("heard", (None, 0))
    if state.get("status") == "running" and messages and messages[-1].id == last_id:
        return []  # In mid-turn, which is most of the time.
    count = next((place for place, message in enumerate(messages, 1) if message.id == last_id), 0)
    return messages[count:] if hear(messages[:count]) == (last_id, checksum) else None
