"""A compiled tasklet keeps and streams its messages as LangChain's `create_agent` does."""

import asyncio
import base64
import json

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages

from tests.support import PNG
from tests.support.agents import COUNT, SYSTEM, THREAD, Agent, count, everywhere, said, sent, user

pytestmark = everywhere
ANSWER = "We have 412 bolts today."


@pytest.fixture
def agent(maker, place, server):
    return Agent(maker, place, server)


def ids(messages):
    return [message.id for message in messages]


def two_turns(agent):
    agent.build(count)
    agent.server.script("Hello, Ann.", "Noted.")
    agent.say("I am Ann.")
    return agent.say("My code is 7391.")["messages"]


def test_five_turns_add_two_messages_each_and_send_each_question_once(agent, server):
    agent.build(count)
    history, earlier = [], []
    for turn in range(1, 6):
        server.script(f"Answer {turn}.")
        messages = agent.say(f"Question {turn}?")["messages"]
        assert len(messages) == 2 * turn
        assert ids(messages[:-2]) == ids(earlier)
        assert sent(server.requests[-1]) == [*history, ("user", f"Question {turn}?")]
        assert server.requests[-1].text.count(SYSTEM) == 1
        history += [("user", f"Question {turn}?"), ("assistant", f"Answer {turn}.")]
        earlier = messages
    assert [message.text for message in messages] == [text for _, text in history]
    assert len(set(ids(messages)) - {None}) == 10
    assert agent.messages == messages


def test_a_turn_holds_the_question_the_call_its_result_and_the_answer(agent, server):
    agent.build(count)
    server.script(COUNT, ANSWER)
    messages = agent.say("Bolts?")["messages"]
    assert said(messages) == [
        ("human", "Bolts?"),
        ("ai", ""),
        ("tool", "412 bolts"),
        ("ai", ANSWER),
    ]
    _, asked, result, answer = messages
    [call] = asked.tool_calls
    assert (call["name"], call["args"]) == ("count", {"item": "bolts"})
    assert (result.tool_call_id, result.name, result.status) == (call["id"], "count", "success")
    assert [one.usage_metadata["total_tokens"] for one in (asked, answer)] == [110, 110]


def test_a_completed_task_ends_in_a_plain_answer_and_the_talk_goes_on(agent, server):
    agent.build(count)
    server.script(agent.ending(ANSWER), agent.ending("You are welcome."))
    assert said(agent.say("Bolts?")["messages"]) == [("human", "Bolts?"), ("ai", ANSWER)]
    messages = agent.say("Thanks.")["messages"]
    assert said(messages[2:]) == [("human", "Thanks."), ("ai", "You are welcome.")]
    assert not messages[1].tool_calls + messages[3].tool_calls
    assert ANSWER in json.dumps(server.requests[-1].messages)


def test_a_users_message_is_kept_as_given_and_not_doubled_when_sent_again(agent, server):
    agent.build(count)
    server.script("Hello.", "Bye.")
    blocks = [{"type": "text", "text": "Hi."}]
    first = HumanMessage(blocks, id="mine", name="ann", additional_kwargs={"tab": 2})
    history = agent.graph.invoke({"messages": [first.model_copy(deep=True)]}, THREAD)["messages"]
    messages = agent.graph.invoke({"messages": [*history, ("user", "Bye.")]}, THREAD)["messages"]
    assert messages[0] == first
    assert [message.text for message in messages] == ["Hi.", "Hello.", "Bye.", "Bye."]
    assert server.requests[-1].text.count("Hi.") == 1


def test_a_history_from_elsewhere_reaches_the_model_with_its_calls(agent, server):
    agent.build(count)
    server.script("Still 9.")
    call = {"name": "count", "args": {"item": "nuts"}, "id": "abcdefghi"}
    result = {"role": "tool", "content": "9 nuts", "tool_call_id": call["id"]}
    given = [("user", "Nuts?"), AIMessage("", tool_calls=[call]), result, ("ai", "9."), "Sure?"]
    messages = agent.graph.invoke({"messages": given}, THREAD)["messages"]
    texts = ["Nuts?", "", "9 nuts", "9.", "Sure?"]
    assert [text for _, text in sent(server.requests[0])] == texts
    assert [message.text for message in messages] == [*texts, "Still 9."]


@pytest.mark.parametrize("form", ["openai", "langchain"])
def test_a_picture_in_a_message_reaches_the_model(agent, server, form):
    agent.build(count)
    server.script("A dot.")
    data = base64.b64encode(PNG).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    standard = {"type": "image", "base64": data, "mime_type": "image/png"}
    content = [{"type": "text", "text": "What is it?"}, picture if form == "openai" else standard]
    messages = agent.say(content)["messages"]
    assert picture in server.requests[0].last
    assert messages[0].content == content


def test_threads_share_nothing(agent, server):
    two_turns(agent)
    server.script("I don't know.")
    messages = agent.say("Who am I?", {"configurable": {"thread_id": "two"}})["messages"]
    assert said(messages) == [("human", "Who am I?"), ("ai", "I don't know.")]
    assert "7391" not in server.requests[-1].text
    assert len(agent.messages) == 4


def test_threads_that_run_at_once_get_their_own_answers(agent, server):
    graph = agent.build(count)
    server.script(*[lambda request: f"Re: {request.last}"] * 3)

    async def ask_all():
        asked = [graph.ainvoke(user(one), {"configurable": {"thread_id": one}}) for one in "abc"]
        return [said(state["messages"]) for state in await asyncio.gather(*asked)]

    assert asyncio.run(ask_all()) == [[("human", one), ("ai", f"Re: {one}")] for one in "abc"]


@pytest.mark.parametrize("way", ["update_state", "input"])
def test_removed_messages_are_gone_for_the_model_too(agent, server, way):
    removals = [RemoveMessage(one.id) for one in two_turns(agent) if one.text[:2] in ("My", "No")]
    if way == "update_state":
        agent.graph.update_state(THREAD, {"messages": removals})
        removals = []
    server.script("I don't know.")
    messages = agent.graph.invoke({"messages": [*removals, "My code?"]}, THREAD)["messages"]
    texts = ["I am Ann.", "Hello, Ann.", "My code?"]
    assert [text for _, text in sent(server.requests[-1])] == texts
    assert [message.text for message in messages] == [*texts, "I don't know."]
    assert "7391" not in server.requests[-1].text


def test_removing_all_messages_starts_afresh(agent, server):
    two_turns(agent)
    server.script("Hello.")
    given = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), "Hi."]}
    assert said(agent.graph.invoke(given, THREAD)["messages"]) == [
        ("human", "Hi."),
        ("ai", "Hello."),
    ]
    assert sent(server.requests[-1]) == [("user", "Hi.")]


def test_an_edited_message_is_what_the_model_sees(agent, server):
    *_, told, noted = two_turns(agent)
    edits = [HumanMessage("My code is 2648.", id=told.id), AIMessage("Got it.", id=noted.id)]
    agent.graph.update_state(THREAD, {"messages": edits})
    server.script("2648.")
    messages = agent.say("My code?")["messages"]
    texts = ["I am Ann.", "Hello, Ann.", "My code is 2648.", "Got it.", "My code?"]
    assert [text for _, text in sent(server.requests[-1])] == texts
    assert [message.text for message in messages] == [*texts, "2648."]


def test_a_fork_from_an_earlier_turn_knows_nothing_of_later_ones(agent, server):
    two_turns(agent)
    ends = [state for state in agent.graph.get_state_history(THREAD) if not state.next]
    server.script("I don't know.")
    messages = agent.say("My code?", ends[-1].config)["messages"]
    texts = ["I am Ann.", "Hello, Ann.", "My code?"]
    assert [text for _, text in sent(server.requests[-1])] == texts
    assert [message.text for message in messages] == [*texts, "I don't know."]
    assert "7391" not in server.requests[-1].text


def test_replaying_a_turn_replaces_its_answer(agent, server):
    two_turns(agent)
    history = agent.graph.get_state_history(THREAD)
    asked = [one for one in history if said(one.values["messages"])[2:] and one.next]
    server.script("Written down.")
    messages = agent.graph.invoke(None, asked[-1].config)["messages"]
    assert said(messages[2:]) == [("human", "My code is 7391."), ("ai", "Written down.")]
    assert sent(server.requests[-1]) == sent(server.requests[-2])


def test_an_answer_streams_as_tokens_and_only_once(agent, server):
    agent.build(count)
    server.script(ANSWER)
    parts = [part for part in agent.stream(user("Bolts?")) if part.text]
    assert "".join(part.text for part in parts) == ANSWER
    assert len(parts) > 1
    assert all(isinstance(part, AIMessageChunk) for part in parts)


@pytest.mark.parametrize("completes", [False, True], ids=["text", "task_complete"])
def test_streamed_messages_add_up_to_the_stored_ones_by_id(agent, server, completes):
    agent.build(count)
    server.script(COUNT, agent.ending(ANSWER) if completes else ANSWER)
    shown = {}
    for part in agent.stream(user("Bolts?")):
        shown[part.id] = shown[part.id] + part if part.id in shown else part

    def described(messages):
        return [(one.id, one.text, getattr(one, "tool_calls", None)) for one in messages]

    # A reply that only ends the task streams one empty chunk, which has its token counts.
    visible = [one for one in shown.values() if one.text or one.tool_calls]
    assert described(visible) == described(agent.messages[1:])
    assert agent.messages[-1].text == ANSWER


@pytest.mark.parametrize("subgraphs", [False, True], ids=["top", "subgraphs"])
def test_no_private_or_earlier_message_is_streamed(agent, server, subgraphs):
    two_turns(agent)
    server.script(COUNT, ANSWER)
    parts = agent.graph.stream(user("Bolts?"), THREAD, stream_mode="messages", subgraphs=subgraphs)
    texts = [(part[1] if subgraphs else part)[0].text for part in parts]
    assert "".join(texts) == "412 bolts" + ANSWER


def test_values_only_grow_and_updates_add_up_to_them(agent, server):
    agent.build(count)
    server.script(COUNT, ANSWER)
    parts = list(
        agent.graph.stream(user("Bolts?", id="q"), THREAD, stream_mode=["values", "updates"])
    )
    final, folded = agent.messages, [HumanMessage("Bolts?", id="q")]
    for mode, data in parts:
        if mode == "values":
            assert data["messages"] == final[: len(data["messages"])]
        else:
            for update in data.values():
                folded = add_messages(folded, (update or {}).get("messages", []))
    assert folded == final
    assert len(final) == 4


def test_an_async_caller_gets_tokens_and_may_give_async_tools(agent, server):
    @tool("count")
    async def count_later(item: str) -> str:
        """Counts an item."""
        await asyncio.sleep(0)
        return f"412 {item}"

    async def listen():
        parts = graph.astream(user("Bolts?"), THREAD, stream_mode="messages", subgraphs=True)
        return [message.text async for _, (message, _) in parts if message.text]

    graph = agent.build(count_later)
    server.script(COUNT, ANSWER)
    result, *tokens = asyncio.run(listen())
    assert (result, "".join(tokens)) == ("412 bolts", ANSWER)
    assert len(tokens) > 1


def test_astream_events_has_the_tokens_and_the_tool(agent, server):
    async def listen():
        return [event async for event in graph.astream_events(user("Bolts?"), THREAD)]

    graph = agent.build(count)
    server.script(COUNT, ANSWER)
    events = asyncio.run(listen())
    tokens = [one["data"]["chunk"].text for one in events if one["event"] == "on_chat_model_stream"]
    assert "".join(tokens) == ANSWER
    assert [one["name"] for one in events if one["event"] == "on_tool_end"] == ["count"]
