"""Runs the small-model tasks: benchmarks/small_models/run.py tuning|more|last|set-aside|NAME..."""

import argparse
import os
import tempfile

import scoring

import graph_nerve
from graph_nerve.core.lines import lines_of
from graph_nerve.core.settings import Settings
from graph_nerve.models.connect import connect
from graph_nerve.models.providers import DEFAULT_GENERATOR


def attempt(task, model, using):
    """Whether the task passed, and the lines of its run."""
    tasklet = graph_nerve.loads(f"system_prompt: You are a helpful assistant.\nusing: {using}")
    lines = []
    run = graph_nerve.run(
        tasklet,
        prompt=task.prompt,
        generator=model,
        tools=task.tools,
        max_iterations=scoring.STEPS,
        on_event=lambda event: lines.extend(text for _, text in lines_of(event)),
    )
    ended = run.status in ("complete", "impossible")
    return ended and task.passed(run.status == "complete", run.result), lines[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("-G", default=DEFAULT_GENERATOR)
    parser.add_argument("--using", default="[task]", help="such as \"['*']\"")
    arguments = parser.parse_args()
    model = connect(arguments.G, Settings())
    with tempfile.TemporaryDirectory() as home:
        os.environ["GRAPH_NERVE_HOME"] = home  # After connecting: the weights are in the real one.
        scoring.score(arguments.names, lambda task: attempt(task, model, arguments.using))


if __name__ == "__main__":
    main()
