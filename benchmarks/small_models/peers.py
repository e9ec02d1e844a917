"""Runs the same tasks and weights through another framework.

    python benchmarks/small_models/peers.py smolagents|langchain MODEL.gguf tuning|set-aside|NAME...

It needs smolagents, langchain and langchain-openai, and --python if xllamacpp is not beside them.
"""

import argparse
import contextlib
import subprocess
import sys
from pathlib import Path

import scoring

SYSTEM = "You are a helpful assistant."
GIVING_UP = "If the task can't be done, your final answer must start with IMPOSSIBLE."
REPLY_TOKENS = 256
# SmolLM2's own chat template drops tools, so a peer would never get to see them.
TEMPLATE = Path(__file__).with_name("tools.jinja")
SERVER = """
import os, sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.chat_template = sys.argv[1], open(sys.argv[2]).read()
params.hostnames, params.port, params.ui, params.verbosity = ["127.0.0.1"], 0, False, 1
params.n_ctx, params.n_parallel = 8192, 1
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 2
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
server = xllamacpp.Server(params)
print(server.listening_address, file=answer, flush=True)
sys.stdin.read()
os._exit(0)
"""


@contextlib.contextmanager
def served(python, weights):
    command = [python, "-c", SERVER, weights, TEMPLATE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield server.stdout.readline().decode().strip() + "/v1"


def with_smolagents(task, url):
    """The final answer, or None if there was none within the step limit, and the run's lines."""
    from smolagents import ActionStep, OpenAIModel, ToolCallingAgent
    from smolagents.agents import ActionOutput

    # The model talks on after its call, past an empty line, and then the call is not parsed.
    limits = {"max_tokens": REPLY_TOKENS, "stop": ["\n\n", "Observation:", "Calling tools:"]}
    model = OpenAIModel("m", api_base=url, api_key="none", temperature=0, **limits)
    agent = ToolCallingAgent(
        [_smolagents_tool(function) for function in task.tools],
        model,
        instructions=f"{SYSTEM} {GIVING_UP}",
        max_steps=scoring.STEPS,
        verbosity_level=-1,
    )
    answer, lines = None, []
    for step in agent.run(task.prompt, stream=True):
        if isinstance(step, ActionOutput) and step.is_final_answer:
            answer = str(step.output)
        if isinstance(step, ActionStep):
            calls = [f"{call.name}({call.arguments})" for call in step.tool_calls or ()]
            lines.append(f"{calls or step.model_output} {step.error or step.observations}")
            if step.step_number == scoring.STEPS:
                break  # Else it would be given one more request.
    return answer, lines


def _smolagents_tool(function):
    """Its `@tool` demands a description of each argument, which no framework gets here."""
    from smolagents import Tool

    names = [name for name in function.__annotations__ if name != "return"]
    members = {
        "name": function.__name__,
        "description": function.__doc__,
        "inputs": {name: {"type": "string", "description": name} for name in names},
        "output_type": "string",
        "skip_forward_signature_validation": True,
        "forward": staticmethod(function),
    }
    return type("Adopted", (Tool,), members)()


def with_langchain(task, url):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelCallLimitMiddleware, wrap_tool_call
    from langchain.agents.middleware.model_call_limit import ModelCallLimitExceededError
    from langchain_core.messages import ToolMessage
    from langchain_openai import ChatOpenAI

    @wrap_tool_call
    def show_errors(request, handler):
        try:
            return handler(request)
        except Exception as error:
            return ToolMessage(f"Error: {error}", tool_call_id=request.tool_call["id"])

    model = ChatOpenAI(
        model="m", base_url=url, api_key="none", temperature=0, max_tokens=REPLY_TOKENS
    )
    limit = ModelCallLimitMiddleware(run_limit=scoring.STEPS, exit_behavior="error")
    agent = create_agent(
        model, task.tools, system_prompt=f"{SYSTEM} {GIVING_UP}", middleware=[show_errors, limit]
    )
    messages, answer = [], None
    with contextlib.suppress(ModelCallLimitExceededError):
        for state in agent.stream({"messages": [("user", task.prompt)]}, stream_mode="values"):
            messages = state["messages"]
        answer = messages[-1].text
    calls = ([(c["name"], c["args"]) for c in getattr(m, "tool_calls", ())] for m in messages[1:])
    return answer, [f"{m.type}: {c or m.text}" for m, c in zip(messages[1:], calls, strict=True)]


def main():
    peers = {"smolagents": with_smolagents, "langchain": with_langchain}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("weights")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--python", default=sys.executable, help="one that has xllamacpp")
    arguments = parser.parse_args()

    def attempt(task):
        try:
            answer, lines = peers[arguments.peer](task, url)
        except Exception as error:  # Such as a reply that the server can't parse.
            return False, [f"crashed: {error}"]
        return answer is not None and scoring.passed_in_words(task, answer), lines

    with served(arguments.python, arguments.weights) as url:
        scoring.score(arguments.names, attempt)


if __name__ == "__main__":
    main()
