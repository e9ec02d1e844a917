"""`arun`, `astream` and `aresume`."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from contextvars import ContextVar

import pytest

import graph_nerve
from graph_nerve import events
from tests.support import DONE, HANG, action, is_gone, until


def test_runs_go_on_side_by_side_and_callbacks_are_awaited_on_the_callers_loop(space):
    space.tasklet(action("send", "echo sent", confirm=True))
    script = space.script({"send": None}, DONE)

    async def main():
        all_asking, loop, seen = asyncio.Barrier(10), asyncio.get_running_loop(), []

        async def ask(request):
            await all_asking.wait()
            return asyncio.get_running_loop() is loop

        async def note(event):
            seen.append(event.content if isinstance(event, events.ActionFinished) else None)

        options = {"generator": script, "ask": ask, "on_event": note}
        runs = await asyncio.gather(*(graph_nerve.arun("task.yml", **options) for _ in range(10)))
        assert ({run.status for run in runs}, seen.count("sent")) == ({"complete"}, 10)
        paused = await graph_nerve.arun("task.yml", generator=script)
        assert (await graph_nerve.aresume(paused, approve=True)).status == "complete"
        with pytest.raises(graph_nerve.UsageError):
            await graph_nerve.aresume("absent")

    asyncio.run(main())


@pytest.mark.parametrize("confirm", [False, True], ids=["in an action", "in a callback"])
def test_cancelling_the_task_interrupts_the_run(space, confirm):
    space.tasklet(HANG | {"confirm": confirm})

    async def ask(request):
        space.write("pid", "99999999")
        await asyncio.sleep(60)

    async def main():
        options = {"generator": space.script({"hang": None}, DONE), "run_id": "r", "ask": ask}
        task = asyncio.create_task(graph_nerve.arun("task.yml", **options))
        await asyncio.to_thread(until, (space.folder / "pid").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert space.cli("show", "r", "--json").json["status"] == "interrupted"

    asyncio.run(main())
    assert is_gone(space.read("pid"))
    assert graph_nerve.resume("r", ask=lambda request: False).status == "complete"


def test_astream_yields_what_stream_does_and_leaving_it_interrupts(space):
    space.tasklet(action("note", "sh -c 'echo x | tee -a notes'"))
    script = space.script({"note": None}, DONE)

    async def main():
        async with aclosing(graph_nerve.astream("task.yml", generator=script, run_id="r")) as left:
            async for event in left:
                if isinstance(event, events.ModelReplied):
                    break
        assert not (space.folder / "notes").exists()
        with pytest.raises(graph_nerve.TaskletError):
            await anext(graph_nerve.astream("absent.yml"))
        return [event.type async for event in graph_nerve.astream("task.yml", generator=script)]

    assert asyncio.run(main()) == [
        one.type for one in graph_nerve.stream("task.yml", generator=script)
    ]
    assert space.cli("show", "r", "--json").json["status"] == "interrupted"


def test_an_error_in_an_astream_loop_ends_the_program(space):
    program = """
import asyncio, sys, graph_nerve
async def main():
    events = graph_nerve.astream("task.yml", generator=sys.argv[1], run_id="r")
    async for event in events:
        raise KeyError
asyncio.run(main())
"""
    space.tasklet()
    words = [sys.executable, "-c", program, space.script(DONE)]
    assert b"KeyError" in subprocess.run(words, capture_output=True, timeout=60).stderr
    assert space.cli("show", "r", "--json").json["status"] == "interrupted"


def test_stream_awaits_an_async_callback_in_its_callers_context(space):
    seen, request = [], ContextVar("request", default=None)

    async def note(event):
        seen.append(event)

    request.set("mine")
    options = {"generator": space.script(DONE), "on_event": note}
    assert list(graph_nerve.stream(space.tasklet(), **options))[-1] == seen[-1]
    options["on_event"] = lambda event: seen.append(request.get())
    assert list(graph_nerve.stream("task.yml", **options)) and seen[-1] == "mine"
