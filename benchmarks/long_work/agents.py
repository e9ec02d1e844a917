"""Each framework's agent, as a context with a function from the user's message to the answer.

The imports are local, since the peers and graph-nerve are in different environments.
"""

import uuid
from contextlib import contextmanager

SYSTEM_PROMPT = "You are a careful assistant."
MOST_STEPS = 1000


class Stopped(Exception):
    """The framework ended a turn without an answer."""


@contextmanager
def graph_nerve(model, tools, window):
    """A stored conversation with the default namespaces, as `graph-nerve chat` holds one."""
    import graph_nerve
    from graph_nerve.runs.conversation import open_conversation
    from graph_nerve.runs.options import Options

    def say(text, document=None):
        attach = []
        if document:
            attach.append(("document.txt", document.encode()))
        run = conversation.send(text, attach)
        if run.status != "complete":
            raise Stopped(f"{run.status}: {run.reason}")
        return run.result

    tasklet = graph_nerve.loads(f"system_prompt: {SYSTEM_PROMPT}")
    settings = {"context_window": window, "max_iterations": MOST_STEPS}
    options = Options.of({"generator": model, "tools": tools, **settings})
    with open_conversation(tasklet, f"run-{uuid.uuid4().hex}", options) as conversation:
        yield say


def create_agent(model, tools, window):
    """The middleware has no default trigger, so it gets the shares that deepagents uses."""
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware

    summaries = SummarizationMiddleware(
        model,
        trigger=("fraction", 0.85),
        keep=("fraction", 0.1),
        trim_tokens_to_summarize=None,  # By default it summarises only the last 4,000 tokens.
    )
    return talk_to(create_agent, model, tools, middleware=[summaries])


def deepagents(model, tools, window):
    from deepagents import create_deep_agent

    return talk_to(create_deep_agent, model, tools)


@contextmanager
def talk_to(create, model, tools, **options):
    from langchain_core.exceptions import ContextOverflowError
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.errors import GraphRecursionError

    graph = create(
        model, tools, system_prompt=SYSTEM_PROMPT, checkpointer=InMemorySaver(), **options
    )
    config = {"configurable": {"thread_id": "1"}, "recursion_limit": 3 * MOST_STEPS}

    def say(text, document=None):
        if document:
            text = f"{text}\n\n{document}"
        try:
            state = graph.invoke({"messages": [("user", text)]}, config, durability="exit")
        except (ContextOverflowError, GraphRecursionError) as error:
            raise Stopped(str(error)) from error
        return state["messages"][-1].text

    yield say


AGENTS = {"graph-nerve": graph_nerve, "create_agent": create_agent, "deepagents": deepagents}
