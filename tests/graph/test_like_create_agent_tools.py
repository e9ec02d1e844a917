"""A compiled tasklet runs tools and pauses for people as LangChain's `create_agent` does."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain.agents.middleware import before_agent
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from tests.support.agents import COUNT, THREAD, Agent, count, everywhere, said, sent, user

pytestmark = everywhere
SHIP = {"ship": {"item": "bolts"}}


@dataclass
class Customer:
    """A caller's own context."""

    name: str


@pytest.fixture
def agent(maker, place, server):
    return Agent(maker, place, server)


@pytest.fixture
def shipped():
    return []


@pytest.fixture
def ship(shipped):
    @tool
    def ship(item: str) -> str:
        """Ships an item."""
        shipped.append(item)
        return f"Shipped {item}."

    ship.metadata = {"confirm": True}
    return ship


def results(state):
    return [message for message in state["messages"] if message.type == "tool"]


def test_injected_arguments_are_filled_in_and_hidden_from_the_model(agent, server):
    @tool
    def count(
        item: str,
        state: Annotated[dict, InjectedState],
        history: Annotated[list, InjectedState("messages")],
        call_id: Annotated[str, InjectedToolCallId],
        config: RunnableConfig,
    ) -> str:
        """Counts an item."""
        seen.extend(
            [said(state["messages"]), said(history), call_id, config["configurable"]["shop"]]
        )
        return "412"

    seen = []
    agent.build(count)
    server.script(COUNT, "412.")
    [result] = results(agent.say("Bolts?", {"configurable": {"thread_id": "one", "shop": "Leeds"}}))
    so_far = [("human", "Bolts?"), ("ai", "")]
    assert seen == [so_far, so_far, result.tool_call_id, "Leeds"]
    offered = {one["function"]["name"]: one["function"] for one in server.requests[0].body["tools"]}
    assert offered["count"]["parameters"]["properties"].keys() == {"item"}


def test_tool_runtime_has_the_state_the_call_the_config_and_a_stream(agent, server):
    @tool
    def count(item: str, runtime: ToolRuntime) -> str:
        """Counts an item."""
        runtime.stream_writer({"counting": item})
        thread = runtime.config["configurable"]["thread_id"]
        return f"{runtime.state['messages'][0].text} {thread} {runtime.tool_call_id}"

    graph = agent.build(count)
    server.script(COUNT, "412.")
    parts = graph.stream(user("Bolts?"), THREAD, stream_mode="custom", subgraphs=True)
    assert {"counting": "bolts"} in [data for _, data in parts]
    result = agent.messages[2]
    assert result.text == f"Bolts? one {result.tool_call_id}"


@pytest.mark.parametrize("kind", [dict, Customer])
def test_each_invocations_context_reaches_the_tool(agent, server, kind):
    @tool
    def count(item: str, runtime: ToolRuntime[kind]) -> str:
        """Counts an item."""
        seen.append(runtime.context)
        return "412"

    seen, contexts = [], [kind(name="Ann"), kind(name="Bob")]
    agent.build(count)
    for context in contexts:
        server.script(COUNT, "412.")
        agent.say("Bolts?", context=context)
    assert seen == contexts


def test_tools_share_the_callers_store_across_threads(agent, server):
    @tool
    def note(text: str, store: Annotated[BaseStore, InjectedStore()]) -> str:
        """Keeps a note."""
        store.put(("notes",), "last", {"text": text})
        return "Kept."

    @tool
    def recall(runtime: ToolRuntime) -> str:
        """Reads the note."""
        return runtime.store.get(("notes",), "last").value["text"]

    store = InMemoryStore()
    agent.build(note, recall, store=store)
    server.script({"note": {"text": "Shut on Monday."}}, "Kept.", {"recall": {}}, "No.")
    agent.say("Note that we are shut on Monday.")
    assert [item.value for item in store.search(("notes",))] == [{"text": "Shut on Monday."}]
    agent.say("Open on Monday?", {"configurable": {"thread_id": "two"}})
    assert server.requests[-1].last == "Shut on Monday."


def test_an_artifact_is_kept_and_not_sent_to_the_model(agent, server):
    @tool(response_format="content_and_artifact")
    def count(item: str):
        """Counts an item."""
        return "412", {"shelves": ["north-17"]}

    agent.build(count)
    server.script(COUNT, "412.")
    [result] = results(agent.say("Bolts?"))
    assert (result.text, result.artifact) == ("412", {"shelves": ["north-17"]})
    assert "north-17" not in server.requests[-1].text


def test_bad_arguments_come_back_as_an_error_result(agent, server):
    agent.build(count)
    server.script({"count": {}}, COUNT, "412.")
    failed, worked = results(agent.say("Bolts?"))
    assert (failed.status, worked.status) == ("error", "success")
    assert "item" in failed.text


def test_a_return_direct_tool_ends_the_turn_with_its_result(agent, server):
    agent.build(count.model_copy(update={"return_direct": True}))
    server.script(COUNT, "Unasked.")
    assert agent.say("Bolts?")["messages"][-1].text == "412 bolts"
    assert len(server.requests) == 1
    assert agent.say("Thanks.")["messages"][-1].text == "Unasked."


def test_a_tool_may_return_a_command_with_its_result(agent, server):
    @tool
    def count(item: str, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Counts an item."""
        return Command(update={"messages": [ToolMessage("412 bolts", tool_call_id=call_id)]})

    agent.build(count)
    server.script(COUNT, "412.")
    assert said(agent.say("Bolts?")["messages"][2:]) == [("tool", "412 bolts"), ("ai", "412.")]
    assert server.requests[-1].last == "412 bolts"


def test_a_tool_may_hand_over_to_a_node_of_the_parent_graph(agent, server):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hands over to billing."""
        result = ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], result]}
        return Command(goto="billing", update=update, graph=Command.PARENT)

    inner = agent.make(transfer)
    parent = StateGraph(MessagesState).add_edge(START, "agent")
    parent.add_node("agent", inner if agent.place == "node" else lambda state: inner.invoke(state))
    parent.add_node("billing", lambda state: {"messages": [("ai", "Billing here.")]})
    server.script({"transfer": {}})
    messages = parent.compile().invoke(user("A refund?"))["messages"]
    assert [one.text for one in messages] == ["A refund?", "", "Handed over.", "Billing here."]
    assert messages[1].tool_calls[0]["id"] == messages[2].tool_call_id


def test_a_tool_may_interrupt_twice(agent, server):
    @tool
    def ship(item: str) -> str:
        """Ships an item."""
        return f"{interrupt('How many?')} {item} to {interrupt({'ask': 'Where?'})['town']}"

    agent.build(ship)
    server.script(SHIP, "Sent.")
    assert [one.value for one in agent.say("Ship bolts.")["__interrupt__"]] == ["How many?"]
    assert [one.value for one in agent.resume(12)["__interrupt__"]] == [{"ask": "Where?"}]
    messages = agent.resume({"town": "Leeds"})["messages"]
    assert said(messages[2:]) == [("tool", "12 bolts to Leeds"), ("ai", "Sent.")]


def test_an_async_tool_may_interrupt(agent, server):
    @tool
    async def ship(item: str) -> str:
        """Ships an item."""
        return f"{interrupt('How many?')} {item}"

    graph = agent.build(ship)
    server.script(SHIP, "Sent.")
    paused = asyncio.run(graph.ainvoke(user("Ship bolts."), THREAD))
    assert [one.value for one in paused["__interrupt__"]] == ["How many?"]
    [result] = results(asyncio.run(graph.ainvoke(Command(resume=12), THREAD)))
    assert result.text == "12 bolts"


@pytest.mark.parametrize("read_only", [False, True], ids=["in_turn", "together"])
def test_calls_of_one_reply_each_get_their_own_answer_and_finish_once(agent, server, read_only):
    @tool
    def price(item: str) -> str:
        """Prices an item."""
        pence = 1 if item == "pins" else interrupt(item)
        finished.append(item)
        return f"{item}: {pence}"

    finished, prices = [], {"bolts": 5, "nuts": 3}
    price.metadata = {"read_only": read_only}
    agent.build(price)
    server.script([{"price": {"item": item}} for item in ("pins", *prices)], "Priced.")
    state = agent.say("Price them.")
    while waiting := state.get("__interrupt__"):  # They may come together, or one by one.
        assert len({one.id for one in waiting}) == len(waiting)
        state = agent.resume({one.id: prices.pop(one.value) for one in waiting})
    assert [one.text for one in results(state)] == ["pins: 1", "bolts: 5", "nuts: 3"]
    assert sorted(finished) == ["bolts", "nuts", "pins"]


def test_an_approval_describes_the_call_and_approve_runs_it_once(agent, server, ship, shipped):
    agent.build(ship)
    server.script(SHIP, "Sent.")
    [waiting] = agent.say("Ship bolts.")["__interrupt__"]
    [request], [review] = waiting.value["action_requests"], waiting.value["review_configs"]
    assert (request["name"], request["args"]) == ("ship", {"item": "bolts"})
    assert review["action_name"] == "ship"
    assert set(review["allowed_decisions"]) >= {"approve", "edit", "reject"}
    assert not shipped
    messages = agent.decide("approve")["messages"]
    assert [one.text for one in messages] == ["Ship bolts.", "", "Shipped bolts.", "Sent."]
    assert shipped == ["bolts"]


def test_an_edited_call_runs_as_edited_and_the_model_is_told(agent, server, ship, shipped):
    ship.func = lambda item: shipped.append(item) or "Shipped."
    agent.build(ship)
    server.script(SHIP, "Sent.")
    agent.say("Ship bolts.")
    state = agent.decide("edit", edited_action={"name": "ship", "args": {"item": "rivets"}})
    assert shipped == ["rivets"]
    assert "rivets" in str(server.requests[-1].messages)
    assert [one.type for one in state["messages"]] == ["human", "ai", "tool", "ai"]


def test_a_rejected_call_does_not_run_and_the_model_gets_the_reason(agent, server, ship, shipped):
    agent.build(ship)
    server.script(SHIP, "Not sent.")
    agent.say("Ship bolts.")
    state = agent.decide("reject", message="The van is full.")
    assert not shipped
    assert "The van is full." in server.requests[-1].last
    assert [one.status for one in results(state)] == ["error"]
    assert state["messages"][-1].text == "Not sent."


def test_each_call_of_a_reply_gets_its_own_decision(agent, server, ship, shipped):
    agent.build(ship, count)
    server.script([SHIP, COUNT, {"ship": {"item": "nuts"}}], "Sent the nuts.")
    state, kinds = agent.say("Ship both."), {"bolts": "reject", "nuts": "approve"}
    while waiting := state.get("__interrupt__"):
        items = {w.id: [r["args"]["item"] for r in w.value["action_requests"]] for w in waiting}
        state = agent.resume(
            {key: {"decisions": [{"type": kinds.pop(one)} for one in items[key]]} for key in items}
        )
    assert shipped == ["nuts"]
    statuses = {one.tool_call_id: one.status for one in results(state)}
    calls = state["messages"][1].tool_calls
    assert [statuses[call["id"]] for call in calls] == ["error", "success", "success"]


@before_agent
def close_open_calls(state, runtime):
    """Left to itself, `create_agent` sends a call with no result, which providers refuse."""
    *earlier, new = state["messages"]
    calls = getattr(earlier[-1], "tool_calls", ()) if earlier else ()
    closing = [ToolMessage("Not run.", tool_call_id=call["id"]) for call in calls]
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *earlier, *closing, new]}


def test_a_new_message_in_place_of_a_decision_leaves_no_open_call(agent, server, ship, shipped):
    agent.build(ship, middleware=[close_open_calls])
    server.script(SHIP, "Cancelled.", "Bye.")
    assert agent.say("Ship bolts.")["__interrupt__"]
    state = agent.say("Forget it.")
    assert not shipped
    assert "__interrupt__" not in state
    assert server.requests[-1].last.endswith("Forget it.")
    spoken = [one.text for one in state["messages"] if one.type != "tool" and one.text]
    assert spoken == ["Ship bolts.", "Forget it.", "Cancelled."]
    calls = [call["id"] for one in state["messages"] for call in getattr(one, "tool_calls", ())]
    assert calls == [one.tool_call_id for one in results(state)]
    agent.say("Thanks.")
    assert sent(server.requests[-1])[-2:] == [("assistant", "Cancelled."), ("user", "Thanks.")]
