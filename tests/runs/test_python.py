"""The Python API: `run`, `stream` and their options."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import graph_nerve
from tests.support import DONE, action


def test_stream_waits_for_its_reader_and_leaves_a_resumable_run(space):
    tasklet = space.tasklet(action("make", "touch made"))
    script = space.script({"make": None}, DONE)
    events = graph_nerve.stream(tasklet, generator=script, run_id="s")
    assert [next(events).type for _ in range(3)] == ["run_started", "model_asked", "model_replied"]
    events.close()
    assert not (space.folder / "made").exists()
    assert graph_nerve.resume("s").status == "complete"
    assert (space.folder / "made").exists()
    assert list(graph_nerve.stream(tasklet, generator=script))[-1].result == "done"


def test_runs_share_a_process_without_mixing(space):
    tasklet = graph_nerve.load(space.tasklet(action("say", "echo $N", complete_task=True)))
    script = space.script({"say": None})

    def result(number):
        return graph_nerve.run(tasklet, generator=script, variables={"N": number}).result

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(result, range(8))) == list("01234567")


def test_unknown_options_and_missing_tasklets_raise_exceptions(space):
    with pytest.raises(TypeError, match="max_steps"):
        graph_nerve.run(space.tasklet(), max_steps=1)
    with pytest.raises(TypeError, match="on_event"):
        graph_nerve.compile(space.tasklet(), on_event=print)
    with pytest.raises(graph_nerve.TaskletError):
        list(graph_nerve.stream("missing.yml"))
