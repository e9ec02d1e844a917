"""Counts the requests and bytes of three scripted jobs: request_size.py PEERS_VENV."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

SYSTEM = "You are a helpful assistant."
JOBS = {
    "one call": ("What is the weather in Oslo?", 1),
    "typed": ("Classify this ticket: I was charged twice.", 0),
    "ten steps": ("What is the weather in each of the ten largest cities?", 10),
}
ANSWER, TICKET = "It is sunny.", {"team": "billing", "urgent": True}


class Ticket(BaseModel):
    """A classified ticket."""

    team: Literal["billing", "sales", "support"]
    urgent: bool


def get_weather(city: str) -> str:
    """Gets the weather in a city."""
    return f"It is sunny in {city}."


def ours(generator, task, is_typed, **keys):
    import graph_nerve

    keys |= {"output": Ticket.model_json_schema()} if is_typed else {}
    tasklet = graph_nerve.loads(json.dumps({"system_prompt": SYSTEM, **keys}))
    tools = [] if is_typed else [get_weather]
    run = graph_nerve.run(tasklet, prompt=task, generator=generator, tools=tools)
    assert run.status == "complete", run.reason
    return run.result


def lean(url, task, is_typed):
    return ours(f"{url}#m", task, is_typed, using=[], ends_on="text")


def lean_on_azure(url, task, is_typed):
    """Like OpenAI, Azure shows the model the schema, so the prompt leaves it out."""
    return ours(f"azure://m@{urlsplit(url).netloc}", task, is_typed, using=[], ends_on="text")


def default(url, task, is_typed):
    return ours(f"{url}#m", task, is_typed)


def create_agent(url, task, is_typed):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    given = {"response_format": Ticket} if is_typed else {"tools": [get_weather]}
    agent = create_agent(ChatOpenAI(model="m", base_url=url), system_prompt=SYSTEM, **given)
    state = agent.invoke({"messages": [("user", task)]})
    return state["structured_response"].model_dump() if is_typed else state["messages"][-1].text


def pydantic_ai(url, task, is_typed):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    given = {"output_type": Ticket} if is_typed else {"tools": [get_weather]}
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url))
    output = Agent(model, system_prompt=SYSTEM, **given).run_sync(task).output
    return output.model_dump() if is_typed else output


def choose(request, calls):
    """Makes the job's calls, then answers in text unless the request says to end with a call."""
    messages, answer = request["messages"], ANSWER if calls else TICKET
    made = sum(message["role"] == "tool" for message in messages)
    if made < calls:
        return "get_weather", {"city": f"City {made}"}
    told = [message["content"] for message in messages if message["role"] in ("system", "user")]
    if "task_complete" in str(told):
        return "task_complete", {"result": answer}
    for function in (tool["function"] for tool in request.get("tools", ())):
        fields = function["parameters"].get("properties", {})
        if fields.keys() == TICKET.keys():
            return function["name"], answer
        if "team" in fields.get("result", {}).get("properties", {}):
            return function["name"], {"result": answer}
    return answer if calls else json.dumps(answer)


class Model(BaseHTTPRequestHandler):
    """A scripted model on chat completions. It notes the size of each request's body."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        job = next(job for job, (task, _) in JOBS.items() if task in str(request["messages"]))
        self.server.sizes[job].append(len(body))
        reply = choose(request, JOBS[job][1])
        message, reason = {"role": "assistant", "content": reply}, "stop"
        if isinstance(reply, tuple):
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            identity = f"call_{len(request['messages']):024}"
            call = {"id": identity, "type": "function", "function": function}
            message, reason = message | {"content": None, "tool_calls": [call]}, "tool_calls"
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        facts = {"id": "r", "object": "chat.completion", "created": 1, "model": "m", "usage": usage}
        facts["id"] += str(len(request["messages"]))
        choice = {"index": 0, "message": message, "finish_reason": reason}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(facts | {"choices": [choice]}).encode())

    def log_message(self, *ignored):
        pass


def measure(python, name):
    with HTTPServer(("127.0.0.1", 0), Model) as server, tempfile.TemporaryDirectory() as home:
        server.sizes = {job: [] for job in JOBS}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        keys = dict.fromkeys(("OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"), "no-key-is-needed")
        env = os.environ | keys | {"GRAPH_NERVE_HOME": home, "LANGSMITH_TRACING": "false"}
        url = f"http://127.0.0.1:{server.server_port}/v1"
        words = [python, Path(__file__).absolute(), "--agent", name, url]
        subprocess.run(words, cwd=home, env=env, check=True, timeout=300)
        server.shutdown()
        return [f"{job}: {len(sizes)}, {sum(sizes):,} B" for job, sizes in server.sizes.items()]


def main():
    own, peers = ["lean", "lean_on_azure", "default"], ["create_agent", "pydantic_ai"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--only", nargs="+", choices=own + peers, default=own + peers)
    arguments = parser.parse_args()
    for name in arguments.only:
        python = sys.executable if name in own else arguments.peers.absolute() / "bin/python"
        print(name, *measure(python, name), sep=" | ", flush=True)


def do_jobs(name, url):
    for task, calls in JOBS.values():
        result = globals()[name](url, task, not calls)
        assert result == (ANSWER if calls else TICKET), result


if __name__ == "__main__":
    do_jobs(*sys.argv[2:]) if sys.argv[1:2] == ["--agent"] else main()
