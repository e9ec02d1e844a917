"""Background jobs: `shell` with `background`, `job_output` and `job_stop`."""

import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import graph_nerve
from graph_nerve.core.outcome import Verdict
from tests.live.servers import free_port, is_listening
from tests.support import DONE, END, action, is_gone, until

SLEEP = "echo $$ > pid.new; mv pid.new pid; exec sleep 60"
STARTED = {"shell": "until [ -e pid ]; do sleep 0.02; done"}
GONE = "is gone, since jobs don't survive a restart of the run]"


@pytest.fixture(autouse=True)
def tasklet(space, monkeypatch):
    monkeypatch.setattr("graph_nerve.actions.builtin.shell.START_SECONDS", 0, raising=False)
    space.tasklet(using=["task", "shell"], timeout="20s")


def job(command):
    return {"shell": {"command": command, "background": True}}


def wait_for(file):
    return f"until [ -e {file} ]; do sleep 0.02; done"


def read(number, wait=20):
    return {"job_output": {"job": number, "wait": wait}}


def names(request):
    return [tool["function"]["name"] for tool in request.tools]


def test_each_read_gives_the_new_output_and_the_last_gives_the_exit_code(space):
    script = f"{wait_for('a')}; printf '1%%\\r99%%\\n'; {wait_for('b')}; echo no >&2; exit 3"
    calls = job(script), {"shell": "touch a"}, read(1, 0.5), *[read(1, 0)] * 6
    played = space.play(*calls, {"shell": "touch b"}, read(1), read(7), DONE, yes=True)
    assert played.outputs[:4] == [
        "[job 1 is running]",
        "",
        "99%\n[job 1 is running]",
        "[job 1 is running]",
    ]
    assert played.outputs[10] == "[stderr] no\n[job 1 has ended with exit code 3]"
    assert (played.errors[10:12], played.run.status) == (["failed", "refused"], "complete")
    assert len({str(request.tools) for request in played.requests}) == 1


def test_a_job_that_fails_at_once_says_so_in_its_own_call(space, monkeypatch):
    monkeypatch.setattr("graph_nerve.actions.builtin.shell.START_SECONDS", 20)
    played = space.play(job("no-such-server"), DONE, yes=True)
    assert played.errors[0] == "failed" and played.outputs[0].endswith("exit code 127]")


def test_a_job_outlasts_the_time_limit_and_ends_with_the_run(space):
    space.tasklet(using=["task", "shell"], timeout="200ms")
    played = space.play(job(SLEEP), read(1), read(1), read(1), DONE, yes=True)
    assert played.outputs[3] == "[job 1 is running]"
    assert is_gone(space.read("pid"))


def test_job_stop_lets_it_tidy_up_and_then_kills_what_is_left(space):
    stubborn = "sh -c 'trap \"\" TERM; echo $$ > pid.new; mv pid.new pid; exec sleep 60'"
    calls = job(f"trap 'echo bye; exit' TERM; {stubborn} & wait"), STARTED, {"job_stop": 1}
    alive = {"shell": "ps -o stat= -p $(cat pid) | grep -v Z"}
    played = space.play(*calls, alive, {"job_stop": 1}, DONE, yes=True)
    assert played.outputs[2:5] == [
        "bye\n[job 1 was stopped]",
        "[exit code 1]",
        "[job 1 was stopped]",
    ]


def test_a_server_started_with_an_ampersand_becomes_a_job(space):
    port = free_port()
    start = {"shell": f"{sys.executable} -m http.server --bind 127.0.0.1 {port} &"}
    patience = "--retry 9 --retry-delay 1 --retry-connrefused"
    get = {"shell": f"curl -sf --noproxy '*' {patience} 127.0.0.1:{port}/page"}
    space.write("page", "hello")
    played = space.play(start, get, get, {"job_stop": 1}, DONE, yes=True)
    assert played.outputs[1:3] == ["hello", "hello"]
    assert played.outputs[0].endswith("[what it left running is now job 1]")
    assert played.outputs[3].count("GET /page") == 2 and not is_listening(port)


def test_a_job_that_backgrounds_itself_runs_until_its_last_process_ends(space):
    """After github.com/anthropics/claude-code/issues/93126."""
    calls = job(f"nohup sh -c '{SLEEP}' >/dev/null 2>&1 &"), STARTED, read(1, 0.3)
    played = space.play(*calls, job("(sleep 1.5; exit 9) &"), read(2), DONE, yes=True)
    assert played.outputs[2] == "[job 1 is running]"
    assert "unknown exit code" in played.outputs[4]
    assert is_gone(space.read("pid"))


def test_the_number_of_jobs_and_their_unread_output_are_bounded(space):
    many = [job("sleep 60")] * 15
    calls = job("seq 1000000; touch pid; sleep 60"), many, job("touch ran"), STARTED
    played = space.play(*calls, {"job_stop": 1}, job("sleep 60"), DONE, yes=True)
    assert played.errors[16] == "refused" and not (space.folder / "ran").exists()
    assert played.outputs[18].endswith("1000000\n[job 1 was stopped]")
    assert int(played.outputs[18].split("[... ")[1].split()[0]) < 1_001_000
    assert played.outputs[19] == "[job 17 is running]"


def test_a_secret_that_two_reads_would_split_is_masked(space):
    space.tasklet(using=["task", "shell"], secrets=["PIN"], env={"PIN": "$PIN"})
    script = f"printf 'is %s' ${{PIN:0:4}}; touch pid; {wait_for('b')}; echo ${{PIN:4}}"
    calls = job(script), STARTED, read(1, 0.2), {"shell": "touch b"}, read(1)
    played = space.play(*calls, DONE, yes=True, variables={"PIN": "4711-abcd"})
    assert "4711" not in str(played.outputs) and played.outputs[4].startswith("[secret PIN]\n")


def test_the_model_hears_once_that_a_job_has_ended(space):
    calls = job(f"{wait_for('a')}; exit 2"), {"shell": "touch a; sleep 0.7"}, {"shell": ":"}
    before, told, after = space.play(*calls, DONE, yes=True).requests[1:]
    assert "has ended with exit code 2; job_output" in told.messages[-1]["content"]
    assert after.messages[:-2] == told.messages and told.messages[:-2] == before.messages
    assert "job 1" not in after.messages[-1]["content"]


def test_jobs_die_with_a_killed_run_and_the_resumed_model_is_told(space, server):
    """After github.com/anthropics/claude-code/issues/16085."""
    script = space.script(job(SLEEP), {"shell": "touch waiting; sleep 60"})
    with space.spawn("task.yml", "-G", script, "--yes", "--run-id", "r") as process:
        until(lambda: all((space.folder / name).exists() for name in ("pid", "waiting")))
        process.kill()
    until(lambda: is_gone(space.read("pid")), 5)

    server.script({"job_output": {"job": 1}}, job("sleep 60"), END, END)
    generator = server.generator()
    graph_nerve.resume("r", generator=generator, yes=True)
    graph_nerve.resume("r", generator=generator, prompt="And now?")
    first, second, third, later = server.requests
    assert first.last.endswith(f"\n[job 1 ({SLEEP}) {GONE}")
    assert (second.last, third.last) == (f"Error: [job 1 {GONE}", "[job 2 is running]")
    assert later.messages[: len(third.messages)] == third.messages  # The replay says the same.
    assert later.last == f"And now?\n[job 2 (sleep 60) {GONE}"


def test_a_fork_does_not_get_the_jobs_of_its_original(space):
    space.play(job("sleep 60"), DONE, yes=True, run_id="r")
    events, script = [], space.script(DONE, file="later.yml")
    graph_nerve.fork("r", step=1, generator=script, on_event=events.append)
    notices = [event.text for event in events if event.type == "notice"]
    assert f"told the model: job 1 (sleep 60) {GONE[:-1]}" in notices


def test_running_jobs_are_listed_once_their_steps_are_cut(space):
    calls = job("sleep 60"), *({"shell": f": {n}"} for n in range(3))
    played = space.play(*calls, DONE, yes=True, window=2)
    assert "Running jobs:\n1. sleep 60\n\n" in played.requests[-1].system


def test_a_job_lasts_across_a_chats_turns_and_a_ctrl_c(space, server, terminal):
    server.script(job(SLEEP), "It is up.", read(1), read(1, 0), "Still up.")
    chat = terminal("chat", "task.yml", "-G", server.generator(), "--yes")
    chat.type("Start it.")
    chat.wait("It is up.")
    chat.type("Wait for it.")
    chat.wait("job_output")
    chat.process.send("\x03")
    chat.wait("/continue")
    chat.type("Is it up?")
    chat.wait("Still up.")
    assert server.requests[-1].last == "[job 1 is running]"
    chat.type("/exit")
    until(lambda: is_gone(space.read("pid")))


def test_a_sub_agent_has_only_its_own_jobs_and_they_end_with_it(space):
    """After github.com/anthropics/claude-code/issues/93889."""
    space.tasklet(file="child.yml", using=["task", "shell"])
    space.tasklet(action("ask", tasklet="child.yml"), using=["task", "shell"])
    child = {"job_stop": 1}, job(SLEEP), STARTED, DONE
    after = {"shell": "kill -0 $(cat pid)"}, read(1, 0)
    played = space.play(job("sleep 60"), {"ask": "Go."}, *child, *after, DONE, yes=True)
    assert played.errors[1] == "refused" and "until your task ends" in played.outputs[2]
    assert (played.errors[6], played.outputs[7]) == ("failed", "[job 1 is running]")
    assert any("left running" in notice.text for notice in played.of("notice"))


def test_a_compiled_graph_keeps_a_job_only_for_a_thread_that_can_go_on(space, server):
    script = space.script(job(SLEEP), STARTED, DONE)
    graph = graph_nerve.compile("task.yml", generator=script, yes=True)
    graph.invoke({})
    assert is_gone(space.read("pid"))

    server.script(job("sleep 60"), "It is up.", read(1, 0), "Still up.")
    graph = graph_nerve.compile(
        "task.yml", generator=server.generator(), yes=True, checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "a"}}
    graph.invoke({"messages": [("user", "Start.")]}, config)
    messages = graph.invoke({"messages": [("user", "Look.")]}, config)["messages"]
    assert messages[-2].text == "[job 1 is running]"


def test_an_approval_shows_background_and_always_for_the_foreground_does_not_cover_it(space):
    asked = []

    def ask(request):
        asked.append(request.command)
        return Verdict(approved=len(asked) == 1, always=len(asked) == 1)

    off = {"shell": {"command": "echo true", "background": False}}
    played = space.play({"shell": "echo true"}, off, job("echo true"), DONE, ask=ask)
    assert asked == ["echo true", "echo true\n(in the background, with no time limit)"]
    assert played.errors[:3] == [None, None, "denied"]


def test_allow_covers_the_same_commands_in_the_background_and_no_others(space):
    space.tasklet(using=["task", "shell"], allow=["sleep"])
    played = space.play(job("sleep 60"), {"job_stop": 1}, job("sleep 1; touch ran"))
    assert played.errors == [None, None] and played.run.status == "paused"


def test_jobs_work_in_the_xml_call_format(space, server):
    start = '<shell background="true">sleep 60</shell>'
    server.script(start, "<job_stop>1</job_stop>", "<shell>echo hi</shell>", "<task_complete/>")
    played = space.play(generator=server.generator(), call_format="xml", yes=True)
    assert played.outputs[:3] == ["[job 1 is running]", "[job 1 was stopped]", "hi"]


@pytest.mark.parametrize(
    "own",
    [
        action("wrap", "echo", replaces="shell", then="shell"),
        action("shell", alias="shell.shell", store_to="OUT"),
        action("job_stop", "echo", "x"),
    ],
    ids=["wrapper", "alias", "name"],
)
def test_a_tasklet_that_overrides_one_of_the_actions_gets_no_jobs(space, own):
    space.tasklet(own, using=["task", "shell"])
    played = space.play(job("touch ran"), DONE, yes=True)
    assert played.errors[0] == "invalid" and "job_output" not in names(played.requests[0])
