"""Scores the default model's first reply on BFCL. It goes on from what RESULTS holds already."""

import argparse
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import data

from graph_nerve.core.settings import SMOLLM3
from graph_nerve.models.local.weights import gguf_file

KEYS = {"graph-nerve": "using: [task]", "lean": "using: []\nends_on: text"}


def with_graph_nerve(keys, question, tools, max_tokens):
    from langchain_core.tools import StructuredTool

    import graph_nerve

    adopted = [
        StructuredTool(
            name=tool["name"],
            description=tool["description"],
            args_schema=tool["parameters"],
            func=lambda **arguments: "",
        )
        for tool in tools
    ]
    tasklet = graph_nerve.loads(f"system_prompt: You are a helpful assistant.\n{keys}")
    graph = graph_nerve.compile(
        tasklet, generator=SMOLLM3, tools=adopted, max_output_tokens=max_tokens
    )
    events = list(
        graph.stream({"prompt": question}, stream_mode="custom", interrupt_after=["think"])
    )
    [reply] = [event for event in events if event.type == "model_replied"]
    names = {tool["name"] for tool in tools}
    calls = [{call["name"]: call["args"]} for call in reply.calls if call["name"] in names]
    return calls, f"{reply.text} {[call['name'] for call in reply.calls]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=[*KEYS, "peers"])
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a JSON Lines file")
    parser.add_argument("--practice", type=int, metavar="N", help="N other items a category")
    parser.add_argument("--only", nargs="+", default=data.CATEGORIES, metavar="CATEGORY")
    arguments = parser.parse_args()
    data.install()
    if arguments.side in KEYS:
        systems, at_once = {arguments.side: partial(with_graph_nerve, KEYS[arguments.side])}, 1
    else:
        from peers import SLOTS, Peers

        peers = Peers(gguf_file(SMOLLM3.removeprefix("local://")))
        systems, at_once = {"bare": peers.bare, "create_agent": peers.create_agent}, SLOTS
    arguments.results.touch()

    def rows():
        return [json.loads(line) for line in arguments.results.read_text().splitlines()]

    def score(category, item):
        max_tokens = 96 if category == "irrelevance" else 400  # Its replies can be long essays.
        for system, reply in systems.items():
            if (system, item["id"]) not in done:
                calls, text = reply(data.question(item), data.tools(item), max_tokens)
                row = {"system": system, "category": category, "id": item["id"]}
                row |= {"passed": data.passes(category, item, calls), "calls": calls, "text": text}
                with arguments.results.open("a") as file:
                    file.write(json.dumps(row) + "\n")

    done = {(row["system"], row["id"]) for row in rows()}
    which = (data.ITEMS, arguments.practice) if arguments.practice else ()
    items = [(name, item) for name in arguments.only for item in data.sample(name, *which)]
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(lambda pair: score(*pair), items))
    tried = Counter((row["system"], row["category"]) for row in rows())
    passed = Counter((row["system"], row["category"]) for row in rows() if row["passed"])
    for key in sorted(tried):
        print(*key, f"{passed[key]} of {tried[key]}")


if __name__ == "__main__":
    main()
