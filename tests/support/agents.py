"""One agent, built by LangChain's `create_agent` or by `compile`, for tests that hold for both."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import graph_nerve
from tests.support.server import Server

SYSTEM = "You mind a warehouse."
THREAD = {"configurable": {"thread_id": "one"}}
COUNT = {"count": {"item": "bolts"}}
everywhere = pytest.mark.parametrize(
    ("maker", "place"),
    [(maker, place) for maker in ("create_agent", "compile") for place in ("alone", "node")],
)


@tool
def count(item: str) -> str:
    """Counts an item."""
    return f"412 {item}"


def user(content, **fields):
    return {"messages": [{"role": "user", "content": content, **fields}]}


def said(messages):
    return [(message.type, message.text) for message in messages]


def sent(request):
    """The roles and contents of a request, after its system prompt."""
    return [(one["role"], one.get("content") or "") for one in request.messages[1:]]


@dataclass
class Agent:
    """A checkpointed agent on the loopback server: alone, or as a node of a user's graph."""

    maker: str
    place: str
    server: Server
    graph: object = None

    def __post_init__(self):
        self.server.streams = True
        self.server.alternates = self.maker == "compile"  # Only ours promises that.

    def make(self, *tools, middleware=(), **options):
        """The bare agent. `middleware` gives `create_agent` what ours has built in."""
        generator = self.server.generator("http")
        if self.maker == "compile":
            tasklet = graph_nerve.loads(f"system_prompt: {SYSTEM}\nusing: [task]")
            return graph_nerve.compile(tasklet, generator=generator, tools=list(tools), **options)
        url, key = f"{self.server.url}/v1", self.server.key
        model = ChatOpenAI(model="m", base_url=url, api_key=key, max_retries=0, stream_usage=True)
        if gated := {one.name: True for one in tools if (one.metadata or {}).get("confirm")}:
            middleware = [*middleware, HumanInTheLoopMiddleware(gated)]
        return create_agent(model, tools, system_prompt=SYSTEM, middleware=middleware, **options)

    def build(self, *tools, middleware=(), **options):
        options["checkpointer"] = InMemorySaver()
        if self.place == "alone":
            self.graph = self.make(*tools, middleware=middleware, **options)
        else:
            parent = StateGraph(MessagesState)
            parent.add_node("agent", self.make(*tools, middleware=middleware))
            self.graph = parent.add_edge(START, "agent").compile(**options)
        return self.graph

    def ending(self, text):
        """A last reply that calls `task_complete`, if the agent has it."""
        return {"task_complete": text} if self.maker == "compile" else text

    def say(self, content, config=THREAD, **options):
        return self.graph.invoke(user(content), config, **options)

    def resume(self, answer):
        return self.graph.invoke(Command(resume=answer), THREAD)

    def decide(self, kind, **fields):
        return self.resume({"decisions": [{"type": kind, **fields}]})

    def stream(self, given):
        """The messages and chunks that a client is sent."""
        parts = self.graph.stream(given, THREAD, stream_mode="messages", subgraphs=True)
        return [message for _, (message, _) in parts]

    @property
    def messages(self):
        return self.graph.get_state(THREAD).values["messages"]
