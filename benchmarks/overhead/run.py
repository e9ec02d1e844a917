"""What a framework costs when the model and the tool cost nothing: run.py PEERS_VENV NERVE_VENV."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import psutil

import graph_nerve

AGENTS = Path(__file__).with_name("agents.py")
COMMAND = str(Path(sys.executable).with_name("graph-nerve"))
FINISHERS = {"task_complete": "result", "final_answer": "answer", "task_complete_success": "reason"}
QUIET = {
    "OPENAI_API_KEY": "none",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "DO_NOT_TRACK": "1",
}
FILES = {
    "task.yml": "system_prompt: You help.\nprompt: Count.\n"
    "tool_box: [{tools: [{name: noop, args: {value: x}}]}]",
    "peer/agent.yml": "agent: You help.\ntask: Count.\nusing: [task]",
    "peer/tools.py": 'import typing\ndef noop(value: typing.Annotated[str, "Any text."]) -> str:\n'
    '    """Does nothing."""\n    return "ok"',
}


class Model(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if server.responses and "completions" in self.path:
            return self.answer(400, {"error": {"message": "Use /v1/responses."}})
        server.bodies.append(body)
        step = len(server.bodies)
        if step in (1, server.steps + 1):
            cpu = sum(server.agent.cpu_times()[:2])
            server.marks.append((time.monotonic(), cpu))
        call = "noop", {"value": str(step)}
        if server.memories and step % 5 == 0:
            call = "save_memory", {"key": f"k{step}", "text": "a fact"}
        if step > server.steps:
            names = [tool.get("function", tool)["name"] for tool in json.loads(body)["tools"]]
            call = next(((n, {FINISHERS[n]: "done"}) for n in names if n in FINISHERS), None)
        message = {"role": "assistant", "content": None if call else "done"}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            message["tool_calls"] = [{"id": f"c{step}", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        facts = {"id": "r", "object": "chat.completion", "created": 1, "model": "m", "usage": usage}
        if not server.responses:
            return self.answer(200, facts | {"choices": [choice]})
        item = {"type": "function_call", "id": f"f{step}", "call_id": f"c{step}", **function}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        facts = {"id": "r", "object": "response", "created_at": 1, "model": "m", "usage": usage}
        return self.answer(200, facts | {"status": "completed", "output": [item]})

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *ignored):
        pass


def shared_prefix(pair):
    return next((n for n, (a, b) in enumerate(zip(*pair, strict=False)) if a != b), len(pair[0]))


def measure(words, steps, memories=False, responses=False):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Model) as server,
        tempfile.TemporaryDirectory() as home,
    ):
        server.steps, server.memories, server.bodies, server.marks = steps, memories, [], []
        server.responses = responses
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        Path(home, "peer").mkdir()
        for name, text in FILES.items():
            Path(home, name).write_text(text)
        env = os.environ | QUIET | {"GRAPH_NERVE_HOME": home, "OPENAI_BASE_URL": url}
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        started = time.monotonic()
        words = [str(word).format(url=url) for word in words]
        server.agent = psutil.Popen(words, cwd=home, env=env, **quiet)
        peak = 0
        while server.agent.poll() is None:
            peak = max(peak, server.agent.memory_info().rss)
            time.sleep(0.05)
        server.shutdown()
        assert len(server.bodies) > steps, f"{words} made {len(server.bodies)} requests"
        (first, cpu_before), (_, cpu_after) = server.marks
        repeated = sum(map(shared_prefix, pairwise(server.bodies))) if memories else 0
        return {
            "CPU ms/step": 1000 * (cpu_after - cpu_before) / steps,
            "stored kB/step": sum(f.stat().st_size for f in Path(home).glob("runs.db*"))
            / steps
            / 1000,
            "first request s": first - started,
            "peak MB": peak / 1e6,
            "prefix %": 100 * repeated / sum(map(len, server.bodies[1:])),
        }


def help_seconds(program):
    started = time.monotonic()
    subprocess.run([program, "--help"], capture_output=True, check=True, env=os.environ | QUIET)
    return {"--help s": time.monotonic() - started}


def start_up_only(words, steps, **options):
    """Takes `measure`'s place: one step is enough to time the first request."""
    return {"first request s": measure(words, 1, **options)["first request s"]}


def compile_bytecode(python, *folders):
    """Some installers leave it out, and a program without it starts seconds later.

    The exit code is ignored, as packages ship templates and tests that don't compile.
    """
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    packages = subprocess.check_output([python, "-c", where], text=True).strip()
    command = [python, "-m", "compileall", "-qq", "-j", "0", packages, *folders]
    subprocess.run(command, check=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for environment in ("peers", "nerve"):  # Absolute, as each agent runs in a folder of its own.
        parser.add_argument(environment, type=lambda text: Path(text).absolute())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names start so")
    parser.add_argument("--start-up", action="store_true", help="measure only the start")
    arguments = parser.parse_args()
    compile_bytecode(sys.executable, Path(graph_nerve.__file__).parent)
    for environment in (arguments.peers, arguments.nerve):
        compile_bytecode(environment / "bin/python")
    run = start_up_only if arguments.start_up else measure
    ours = [sys.executable, AGENTS, "graph_nerve", "{url}"]
    command = [COMMAND, "run", "task.yml", "-G", "{url}#m", "--max-iterations", "0"]
    nerve = [
        arguments.nerve / "bin/nerve",
        "run",
        "peer",
        "-g",
        "openai/m",
        "-c",
        "100",
        "-s",
        "9999",
    ]
    rows = {
        "graph-nerve": lambda: run(ours, 200),
        "graph-nerve, 2,000 steps": lambda: run(ours, 2000),
        "graph-nerve, with memories": lambda: run(ours, 200, memories=True),
        "graph-nerve, the command": lambda: run(command, 200) | help_seconds(COMMAND),
        "graph-nerve, on Responses": lambda: run(ours, 200, responses=True),
        "graph-nerve, on ChatOpenAI": lambda: run(
            [sys.executable, AGENTS, "graph_nerve_on_chat_openai", "{url}"], 200
        ),
        "nerve-adk": lambda: run(nerve, 200),
        **{
            name: lambda name=name: run(
                [arguments.peers / "bin/python", AGENTS, name, "{url}"], 200
            )
            for name in ("create_agent", "smolagents", "pydantic_ai")
        },
        "smolagents, the command": lambda: help_seconds(arguments.peers / "bin/smolagent"),
    }
    if arguments.start_up:  # These start as the first row does.
        del rows["graph-nerve, 2,000 steps"], rows["graph-nerve, with memories"]
    results = {name: [] for name in rows if name.startswith(tuple(arguments.only))}
    for _ in range(arguments.rounds):  # Interleaved, so that all meet the same weather.
        for name in results:
            results[name].append(rows[name]())
    for name, rounds in results.items():
        medians = {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}
        print(
            f"{name}: " + ", ".join(f"{value:.3g} {key}" for key, value in medians.items() if value)
        )


if __name__ == "__main__":
    main()
