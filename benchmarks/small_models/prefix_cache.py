"""Times twelve steps that each write a memory, by default and with --live-prompt.

The model really answers every request. So that both runs take the same twelve steps, each reply
is then replaced by a scripted one: left alone, the model loses count.
"""

import argparse
import dataclasses
import json
import os
import tempfile
import time

from langchain_core.messages import AIMessage

import graph_nerve
from graph_nerve.core.settings import Settings
from graph_nerve.models.connect import connect
from graph_nerve.models.model import Model
from graph_nerve.models.providers import DEFAULT_GENERATOR

STEPS = 12
TASKLET = """
system_prompt: You are a helpful assistant.
prompt: Remember the squares of the numbers from 1 to 12, one memory each.
using: [memory, task]
"""


class Steered(Model):
    def send(self, messages, number, tools=None, schema=None, max_tokens=None):
        started = time.monotonic()
        reply = super().send(messages, number, tools, schema, max_tokens)
        print(f"    {time.monotonic() - started:.1f} s", *reply.text.split(), flush=True)
        n = number + 1
        arguments = {"key": f"square_{n}", "text": f"The square of {n} is {n * n}."}
        call = json.dumps({"action": "save_memory", "arguments": arguments})
        return AIMessage(call, usage_metadata=reply.usage_metadata)


def seconds(generator, live_prompt):
    model = connect(generator, Settings())  # A new server, whose cache is empty.
    steered = Steered(**{f.name: getattr(model, f.name) for f in dataclasses.fields(model)})
    environment = dict(os.environ)
    with tempfile.TemporaryDirectory() as home:
        os.environ["GRAPH_NERVE_HOME"], started = home, time.monotonic()
        tasklet = graph_nerve.loads(TASKLET)
        run = graph_nerve.run(
            tasklet, generator=steered, max_iterations=STEPS, live_prompt=live_prompt
        )
        taken = time.monotonic() - started
    os.environ.clear()
    os.environ.update(environment)
    model.close()
    print(f"live_prompt={live_prompt}: {taken:.0f} s, {len(run.memory)} memories", flush=True)
    assert len(run.memory) == STEPS, run.reason
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-G", default=DEFAULT_GENERATOR)
    generator = parser.parse_args().G
    default, live = seconds(generator, False), seconds(generator, True)
    print(f"{live / default:.1f} times faster by default")


if __name__ == "__main__":
    main()
