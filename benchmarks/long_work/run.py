"""What a framework keeps of long work. Prints a line of JSON for each job and window."""

import argparse
import contextlib
import json
import os
import tempfile
import time

from agents import AGENTS, Stopped
from jobs import JOBS, Folder
from model import CHARACTERS_PER_TOKEN, Fake, Server


def measure(framework, job, window, log):
    server, folder = Server(window, log), Folder()
    model = Fake(server=server, profile={"max_input_tokens": window})
    started = time.process_time()
    try:
        with AGENTS[framework](model, [folder.inspect, folder.repair], window) as say:
            score = JOBS[job](say, folder, server)
    except Stopped as error:
        score = {"stopped": str(error)[:200]}
    return score | {
        "cached": round(server.cached / max(server.sent, 1), 3),
        "requests": server.requests,
        "refused": server.refused,
        "tokens": server.sent // CHARACTERS_PER_TOKEN,
        "cpu": round(time.process_time() - started, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=AGENTS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--windows", nargs="+", type=int, default=[4096, 8192, 128_000])
    parser.add_argument("--log", type=argparse.FileType("w"), help="write every request here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.update(GRAPH_NERVE_HOME=scratch, GRAPH_NERVE_CONFIG=os.devnull)
        os.environ.pop("GRAPH_NERVE_DB", None)
        for job in args.jobs:
            for window in args.windows:
                row = {"framework": args.framework, "job": job, "window": window}
                print(json.dumps(row | measure(args.framework, job, window, args.log)), flush=True)


if __name__ == "__main__":
    main()
