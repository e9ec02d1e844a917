"""50 callers at once on a loopback model that takes 1 s a reply, for 2,000 requests in all."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import psutil
from fan_out import Model, Server

CALLERS = 50
BODY = json.dumps({"model": "sort", "messages": [{"role": "user", "content": "Sort this."}]})


def call(port, times):
    connection = HTTPConnection("127.0.0.1", port)
    for _ in range(times):
        connection.request("POST", "/v1/chat/completions", BODY)
        assert json.load(connection.getresponse())["choices"][0]["message"]["content"] == "billing"


def measure(server, port, times):
    started, cpu = time.monotonic(), sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(call, [port] * CALLERS, [times] * CALLERS))
    ratio, count = (time.monotonic() - started) / times, CALLERS * times
    cpu = 1000 * (sum(server.cpu_times()[:2]) - cpu) / count
    memory = f"{server.memory_info().rss / 1e6:.0f} MB, {server.num_fds()} open files"
    print(f"{count} requests: {ratio:.2f} times the ideal, {cpu:.1f} ms of CPU each, {memory}")


def main(rounds):
    with Server(("127.0.0.1", 0), Model) as model, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        Path(folder, "sort.yml").write_text("system_prompt: You sort tickets.\nusing: [task]")
        generator, log = f"http://127.0.0.1:{model.server_port}/v1#m", Path(folder, "log")
        words = ["-m", "graph_nerve", "serve", "sort.yml", "--port", "0", "-G", generator]
        with log.open("w") as file:
            env = os.environ | {"GRAPH_NERVE_HOME": folder}
            server = psutil.Popen(
                [sys.executable, *words], cwd=folder, env=env, stderr=file, stdin=subprocess.DEVNULL
            )
        model.first, model.requests = True, []
        while not (port := re.search(r":(\d+)/v1", log.read_text())):
            time.sleep(0.1)
        call(int(port[1]), 1)  # The first request imports the model's client.
        for times in rounds:
            measure(server, int(port[1]), times)
        server.terminate()
        server.wait()


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])] or [1, 10, 10, 10, 10])
