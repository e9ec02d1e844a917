"""Items and rows on a loopback model that takes 1 s a reply, beside hand-written LangGraph."""

import json
import operator
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Annotated, TypedDict

import psutil

AT_ONCE = 20
COMMAND = [sys.executable, "-m", "graph_nerve", "run"]
TASKLET = "system_prompt: You sort tickets.\nprompt: Sort $ITEM.\nusing: [task]"
WORKFLOW = "limits: {steps: 0}\ntasks: {sort: {for_each: 'range(N | int)', max_parallel: %d}}"


class Model(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self):
        server = self.server
        self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.append(None)
        server.first = server.first or (time.monotonic(), sum(server.agent.cpu_times()[:4]))
        time.sleep(1)
        function = {"name": "task_complete", "arguments": '{"result": "billing"}'}
        calls = [{"id": "c", "type": "function", "function": function}]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        body = {"id": "r", "object": "chat.completion", "created": 1, "model": "m"}
        body["choices"] = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
        body["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *ignored):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 200


def by_hand(url, count):
    """One node and one request for each item, with SQLite checkpoints, and no journal."""
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    class State(TypedDict):
        results: Annotated[list, operator.add]

    model, graph = ChatOpenAI(model="m", base_url=url, api_key="none"), StateGraph(State)
    graph.add_node("sort", lambda item: {"results": [model.invoke(f"Sort {item}.").tool_calls]})
    graph.add_conditional_edges(START, lambda state: [Send("sort", n) for n in range(count)])
    config = {"configurable": {"thread_id": "1"}, "max_concurrency": AT_ONCE}
    with SqliteSaver.from_conn_string("runs.db") as saver:
        graph.compile(saver).invoke({"results": []}, config, durability="sync")


def measure(server, name, count, words):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sort.yml").write_text(TASKLET)
        Path(folder, "flow.yml").write_text(WORKFLOW % AT_ONCE)
        Path(folder, "rows.csv").write_text("\n".join(["item", *map(str, range(count))]))
        env = os.environ | {"GRAPH_NERVE_HOME": folder}
        server.first, server.requests = None, []
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        server.agent = psutil.Popen(words, cwd=folder, env=env, **quiet)
        _, status, used = os.wait4(server.agent.pid, 0)
        seconds, ideal = time.monotonic() - server.first[0], count / AT_ONCE
        assert (status, len(server.requests)) == (0, count)
        cpu = used.ru_utime + used.ru_stime - server.first[1]
        stored = sum(file.stat().st_size for file in Path(folder).glob("runs.db*"))
    wall = f"{seconds:.1f} s | {seconds / ideal:.2f}"
    each = f"{1000 * cpu / count:.1f} ms | {stored / count / 1000:.1f} kB"
    print(f"| {name} | {count:,} | {wall} | {each} | {used.ru_maxrss / 1000:.0f} MB |", flush=True)


def main(counts):
    with Server(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        ours = [*COMMAND, "-G", f"{url}#m"]
        rows = ["sort.yml", "--each", "rows.csv", "--concurrency", str(AT_ONCE), "-o", "out.csv"]
        for count in counts:
            measure(server, "`for_each`", count, [*ours, "flow.yml", f"-DN={count}"])
            measure(server, "`run --each`", count, [*ours, *rows])
            script = [sys.executable, Path(__file__).absolute(), url, str(count)]
            measure(server, "LangGraph by hand", count, script)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("http"):
        by_hand(sys.argv[1], int(sys.argv[2]))
    else:
        main([*map(int, sys.argv[1:])] or [200, 2000])
