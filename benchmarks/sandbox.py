"""What the sandbox adds to a command: runs of 200 `true` commands, with it and without."""

import os
import statistics
import tempfile
from pathlib import Path

import graph_nerve

COMMANDS, ROUNDS = 200, 3
TASKLET = "system_prompt: You help.\nprompt: Go.\nusing: [task, shell]"


def milliseconds(script, **options):
    """From the start of each action to its end, by the run's events."""
    events = []
    run = graph_nerve.run(
        graph_nerve.loads(TASKLET), generator=script, on_event=events.append, yes=True, **options
    )
    started = {event.key: event.time for event in events if event.type == "action_started"}
    done = [event for event in events if event.type == "action_finished" and event.name == "shell"]
    assert run.status == "complete" and not any(event.error for event in done), run.reason
    return [1000 * (event.time - started[event.key]) for event in done]


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GRAPH_NERVE_HOME"] = f"{folder}/data"
        script = Path(folder, "script.yml")
        calls = ", ".join(["{shell: 'true'}"] * COMMANDS)
        script.write_text(f"- [{calls}]\n- task_complete: done")
        times = {False: [], True: []}
        for _ in range(ROUNDS):
            for sandbox, taken in times.items():
                taken += milliseconds(f"replay://{script}", sandbox=sandbox)
    for sandbox, taken in times.items():
        median, slow = statistics.median(taken), statistics.quantiles(taken, n=100)[98]
        print(f"sandbox={sandbox}: median {median:.1f} ms, 99th percentile {slow:.1f} ms")


if __name__ == "__main__":
    main()
