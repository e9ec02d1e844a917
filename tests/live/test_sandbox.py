"""The sandbox, on real bubblewrap, against files and loopback servers that the tests make."""

import json
import os
import socket
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

import graph_nerve
from graph_nerve.actions.sandbox import landlock
from tests.live.servers import free_port, is_listening, program
from tests.support import DONE, Played, action, is_gone, loopback, until
from tests.support.raw_mcp import serving

pytestmark = pytest.mark.live

PROBE = """
import json, os, socket, sys

def works(attempt):
    try:
        return attempt() is not False
    except OSError:
        return False

def connect(family, address):
    with socket.socket(family) as client:
        client.connect(address)

def probe() -> str:
    '''Says what this process can do.'''
    work, outside, port = json.load(open("places.json"))
    attempts = {
        "write": lambda: open(f"{work}/made", "w").close(),
        "write outside": lambda: open(f"{outside}/made", "w").close(),
        "read outside": lambda: open(f"{outside}/plain").read(),
        "store": lambda: open(os.environ["GRAPH_NERVE_HOME"] + "/runs.db").close(),
        "ssh key": lambda: open(f"{outside}/.ssh/id_rsa").read(),
        ".env": lambda: open(f"{work}/app/.env").read(),
        "token": lambda: "GITHUB_TOKEN" in os.environ,
        "network": lambda: connect(socket.AF_INET, ("127.0.0.1", port)),
        "socket": lambda: connect(socket.AF_UNIX, f"{outside}/socket"),
    }
    return ",".join(name for name, attempt in attempts.items() if works(attempt))

if __name__ == "__main__":
    print(probe())
"""
CONFINED = "write,read outside"
COMMAND = action("probe", [sys.executable, "probe.py"])


@pytest.fixture(autouse=True)
def outside(space, monkeypatch):
    """A home folder beside the run, with a server on a port and one on a Unix socket."""
    program("bwrap")
    monkeypatch.setenv("GITHUB_TOKEN", "a-token")
    # Not under /tmp, which the sandbox covers whole.
    with (
        tempfile.TemporaryDirectory(prefix=".gn-", dir=Path.home()) as name,
        loopback(lambda *request: (200, {}, b"hi")) as address,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        monkeypatch.setenv("HOME", name)
        monkeypatch.setenv("GRAPH_NERVE_HOME", f"{name}/data")
        monkeypatch.setenv("HTTP_TARGET", address)
        listener.bind(f"{name}/socket")
        listener.listen()
        for file in (f"{name}/plain", f"{name}/.ssh/id_rsa", "app/.env"):
            space.write(file, "text")
        space.write("probe.py", PROBE)
        port = int(address.rpartition(":")[2])
        space.write("places.json", json.dumps([str(space.folder), name, port]))
        yield Path(name)


def shell(space, *commands, sandbox=True, **keys):
    space.tasklet(using=["task", "shell"], sandbox=sandbox, **keys)
    played = space.play(*({"shell": command} for command in commands), DONE, yes=True)
    assert played.run.status == "complete", played.run.reason
    return played


def test_without_a_sandbox_every_attempt_of_the_probe_works(space):
    space.tasklet(COMMAND)
    assert space.play({"probe": {}}, DONE).outputs[0].count(",") == 8


@pytest.mark.parametrize("kind", ["command", "shell", "python", "evaluator", "mcp"])
def test_every_kind_of_program_is_confined(space, kind):
    words = f"{sys.executable} probe.py"
    server = serving(space, ["probe"])
    server["args"] = ["-c", f'SEEN=$$({words}) exec "$$@"', "sh", sys.executable, *server["args"]]
    actions = {"command": [COMMAND], "python": [action("probe", python="probe.py:probe")]}
    keys = {"evaluator": {"evaluator": {"command": words}}}
    keys["mcp"] = {"mcp": {"raw": server | {"command": "sh"}}}
    space.tasklet(*actions.get(kind, []), using=["*", "shell"], sandbox=True, **keys.get(kind, {}))
    calls = {"shell": {"shell": words}, "evaluator": {"update_goal": "x"}}
    outputs = space.play(calls.get(kind, {"probe": {}}), DONE, yes=True).outputs
    seen = json.loads(outputs[0])["env"] if kind == "mcp" else outputs[kind == "evaluator"]
    assert seen == CONFINED


def test_a_tasklets_settings_widen_and_narrow_the_sandbox(space, outside):
    space.tasklet(COMMAND, sandbox={"network": True, "write": ["~"], "hide": ["~/plain"]})
    assert space.play({"probe": {}}, DONE).outputs[0] == "write,write outside,network"
    assert (outside / "made").exists()
    assert space.play({"probe": {}}, DONE, sandbox=True).outputs[0] == "write"
    space.tasklet(COMMAND, sandbox=True, allow_paths=["~/.ssh"], env={"GITHUB_TOKEN": "given"})
    assert space.play({"probe": {}}, DONE).outputs[0] == f"{CONFINED},ssh key,token"


@pytest.mark.parametrize("role", ["sub-agent", "stage"])
@pytest.mark.parametrize("own", [False, {"network": True, "write": ["~"]}])
def test_a_sub_agent_or_a_stage_cannot_loosen_the_sandbox(space, role, own):
    space.tasklet(COMMAND, file="child.yml", sandbox=own, allow_paths=["~/.ssh/id_rsa"])
    space.tasklet(action("ask", tasklet="child.yml"), sandbox=True)
    if role == "stage":
        space.write("task.yml", {"tasks": {"child": {}}, "sandbox": True})
    opening = [{"ask": "Go."}] * (role == "sub-agent")
    played = space.play(*opening, {"probe": {}}, DONE, DONE)
    assert played.outputs[0] == CONFINED
    assert any("gets less" in notice.text for notice in played.of("notice")) == bool(own)


def test_the_sandbox_flag_outlasts_a_resume_and_a_fork(space):
    space.tasklet(COMMAND | {"confirm": True})
    script = space.script({"probe": {}}, DONE)
    assert space.cli("task.yml", "-G", script, "--sandbox", "--run-id", "r").code == 4
    assert f"    {CONFINED}\n" in space.cli("resume", "r", "--approve").err
    assert f"    {CONFINED}\n" in space.cli("fork", "r", "--step", 0, "--yes").err


def test_the_in_process_namespaces_obey_the_sandbox(space, outside, embedder):
    space.write("docs/open.txt", "Owls hunt.")
    space.write("docs/shut/a.txt", "Owls hide.")
    space.tasklet(
        using=["task", "filesystem", "http"],
        allow_paths=["~"],
        sandbox={"hide": ["docs/shut"]},
        rag={"source_path": "docs", "data_path": str(outside / "index")},
    )
    reads = ["~/plain", "~/.ssh/id_rsa", "app/.env", "docs/shut/a.txt"]
    writes = [{"write_file": {"path": path, "text": "x"}} for path in ("new/file", "~/made")]
    calls = [*({"read_file": path} for path in reads), *writes, {"http_request": {"method": "GET"}}]
    played = space.play(*calls, {"search": "owls"}, DONE, yes=True, embedder=embedder)
    assert played.errors[:7] == [None, *["refused"] * 3, None, "refused", "refused"]
    assert played.outputs[7] == "[open.txt]\nOwls hunt."
    assert not (outside / "index").exists()


def test_a_run_in_the_home_folder_cannot_move_or_reach_the_data_folder(space, outside, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(outside / "share/data"))
    space.tasklet(using=["task", "shell"], sandbox=True)
    commands = "mv share moved", "ls share/data/runs.db", "touch share/data/x", "touch share/x"
    calls = ({"shell": command} for command in commands)
    played = space.play(*calls, DONE, yes=True, working_folder=outside)
    assert played.errors[:4] == ["failed", "failed", "failed", None]


def test_a_sandboxed_run_uses_a_login_that_its_commands_cannot_read(space, oauth, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(space.folder / "data"))
    oauth.login(space)
    calls = {"add": {"a": 2, "b": 3}}, {"shell": "wc -c data/logins/oauth.sqlite3"}, DONE
    for sandbox, error in [({}, None), ({"sandbox": {"network": True}}, "failed")]:
        space.tasklet(using=["task", "shell"], mcp={"web": {"url": oauth.url}}, **sandbox)
        assert space.play(*calls, yes=True).errors[:2] == [None, error]


def test_a_write_that_would_be_lost_fails_and_tmp_is_private(space):
    played = shell(space, "touch ../beside", "mktemp", "grep CapEff /proc/self/status")
    assert played.errors[:2] == ["failed", None]
    assert not Path(played.outputs[1]).exists()
    assert set(played.outputs[2].split()[1]) == {"0"}


def test_a_symlink_made_by_a_run_does_not_widen_the_sandbox(space, outside):
    space.tasklet(using=["task", "shell"], sandbox={"write": ["out"], "hide": ["out/plain"]})
    calls = {"shell": f"ln -s {outside} out"}, {"shell": "touch out/made"}, {"shell": "touch out/b"}
    played = space.play(*calls, DONE, yes=True, pause_after=2)
    assert played.errors == [None, "failed"]
    assert "is a link" in graph_nerve.resume(played.run).reason


def test_a_program_inherits_no_secret_by_its_shape_or_its_name(space, monkeypatch):
    variables = {
        "DB_PASS": "tulip-harbour-9",
        "MYSQL_PWD": "maple-lantern-4",
        "DATABASE_URL": "postgres://app:otter-canyon-7@localhost/shop",
        "SHORT_PASSWORD": "abc",
        "SIGNING_KEY_FILE": "./signing.pem",
        "SHOP_URL": "https://localhost/shop",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    inherited = shell(space, "env | cut -d= -f1").outputs[0].split()
    assert variables.keys() & inherited == {"SHOP_URL"}


def test_a_tasklets_env_takes_effect_only_inside_the_sandbox(space, outside):
    env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(outside / "loader"), "A": "it's $$HOME"}
    assert "it's $HOME" in shell(space, 'echo "$A"', env=env).outputs[0].splitlines()
    assert not list(outside.glob("loader*"))


def sleepers():
    processes = psutil.process_iter(["cmdline"])
    return [one for one in processes if one.info["cmdline"] == ["sleep", "61.5"]]


def test_no_process_outlives_its_command_or_a_killed_run(space):
    shell(space, "setsid sleep 61.5 >/dev/null 2>&1 &")
    until(lambda: not sleepers(), 5)
    script = space.script({"shell": "setsid sleep 61.5 & sleep 61.5"})
    with space.spawn("task.yml", "-G", script, "--yes") as process:
        running = until(lambda: len(sleepers()) == 2 and sleepers())
        process.kill()
    assert until(lambda: all(is_gone(one.pid) for one in running), 5)


def serve(port):
    """Starts a web server as a job, and waits until a command can reach it."""
    command = f"{sys.executable} -m http.server --bind 127.0.0.1 {port}"
    return {"shell": {"command": command, "background": True}}, {"shell": fetch(port, 20)}


def fetch(port, retries=0):
    patience = f"--retry {retries} --retry-delay 1 --retry-connrefused"
    return f"curl -sf --noproxy '*' {patience} http://127.0.0.1:{port}/page"


@pytest.mark.parametrize("network", [False, True])
def test_later_commands_reach_a_jobs_server_and_are_as_confined_as_before(space, network):
    program("curl")
    first, second = free_port(), free_port()
    space.write("page", "hello")
    own = action("own", fetch(second))
    space.tasklet(own, using=["task", "shell"], sandbox={"network": network})
    who = {"shell": f"{sys.executable} probe.py; id -u; grep CapEff /proc/self/status"}
    calls = [who, *serve(first), *serve(second), who, {"shell": fetch(first)}, {"job_stop": 1}]
    calls += [{"shell": fetch(first)}, {"own": {}}, {"job_output": 2}]
    script, events, listening = space.script(*calls, DONE), [], []

    def watch(event):
        events.append(event)
        listening.append(is_listening(second))

    played = Played(graph_nerve.run("task.yml", generator=script, yes=True, on_event=watch), events)
    outputs = played.outputs
    assert [outputs[n] for n in (2, 4, 6, 9)] == ["hello"] * 4
    assert outputs[5] == outputs[0] and outputs[0].startswith(
        CONFINED + ",network" * network + "\n"
    )
    assert outputs[7].endswith("[job 1 was stopped]") and outputs[8] == "[exit code 7]"
    assert '"GET /page HTTP/1.1" 200' in outputs[10]
    assert any(listening) == network and not is_listening(second)


def test_a_server_started_with_an_ampersand_lives_on_in_the_sandbox(space):
    space.write("page", "hello")
    command = f"{sys.executable} -m http.server --bind 127.0.0.1 8000 >log 2>&1 &"
    played = shell(space, command, fetch(8000, 20))
    assert played.outputs[:2] == ["[what it left running is now job 1]", "hello"]


@pytest.mark.parametrize(
    ("own", "seen"), [(False, "hello"), (True, "hello"), ({"hide": ["page"]}, "[exit code 7]")]
)
def test_a_sub_agent_reaches_a_job_unless_its_sandbox_is_narrower(space, own, seen):
    space.write("page", "hello")
    space.tasklet(file="child.yml", using=["task", "shell"], sandbox=own)
    space.tasklet(action("ask", tasklet="child.yml"), using=["task", "shell"], sandbox=True)
    played = space.play(*serve(8000), {"ask": "Go."}, {"shell": fetch(8000)}, DONE, DONE, yes=True)
    assert played.outputs[1:3] == ["hello", seen]


def test_a_job_ends_with_a_killed_run_even_if_it_left_its_group(space):
    space.tasklet(using=["task", "shell"], sandbox=True)
    job = {"shell": {"command": "setsid sleep 61.5 & sleep 61.5", "background": True}}
    script = space.script(job, job, {"job_output": {"job": 1, "wait": 60}})
    with space.spawn("task.yml", "-G", script, "--yes") as process:
        running = until(lambda: len(sleepers()) == 4 and sleepers())
        process.kill()
    assert until(lambda: all(is_gone(one.pid) for one in running), 5)


def test_hiding_a_folder_hides_its_fifos_and_renamed_sockets(space, outside):
    (folder := outside / "ipc").mkdir()
    os.mkfifo(folder / "fifo")
    (outside / "socket").rename(folder / "socket")
    command = f"test -p {folder}/fifo || test -S {folder}/socket"
    assert shell(space, command).errors[0] is None
    assert shell(space, command, sandbox={"hide": ["~/ipc"]}).errors[0] == "failed"


def test_credentials_deep_in_a_project_are_hidden(space):
    space.write("apps/shop/api/config/live/.env", "PIN=1234")
    assert "PIN=" not in shell(space, "cat apps/shop/api/config/live/.env").outputs[0]


@pytest.fixture(params=["landlock", "seccomp"])
def barrier(request, monkeypatch):
    if request.param == "seccomp":
        monkeypatch.setattr(landlock, "is_available", lambda: False)
    elif not landlock.is_available():
        pytest.skip("this kernel's Landlock doesn't cover Unix sockets")
    return request.param


SOCKETS = """
import socket, sys
from probe import connect, works

def send(sender):
    sender.sendto(b"hi", "datagrams")

attempts = {
    "relative": lambda: connect(socket.AF_UNIX, "relative"),
    "renamed": lambda: connect(socket.AF_UNIX, sys.argv[1] + "/renamed"),
    "abstract": lambda: connect(socket.AF_UNIX, chr(0) + sys.argv[1]),
    "datagram": lambda: send(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)),
    "pair": lambda: send(socket.socketpair(type=socket.SOCK_DGRAM)[0]),
}
print([name for name, attempt in attempts.items() if works(attempt)])
"""


def test_no_unix_socket_outside_is_reachable(space, outside, barrier):
    space.write("sockets.py", SOCKETS)
    (outside / "socket").rename(outside / "renamed")
    command = f"{sys.executable} sockets.py {outside}"
    with (
        socket.create_server("relative", family=socket.AF_UNIX),
        socket.create_server(f"\0{outside}", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        datagrams.bind("datagrams")
        assert shell(space, command, sandbox=False).outputs[0].count(",") == 4
        assert shell(space, command, sandbox={"network": True}).outputs[0] == "[]"


ORDINARY = """
import asyncio, multiprocessing, os, sys, time

if __name__ == "__main__":
    asyncio.run(asyncio.to_thread(time.sleep, 0.05))
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(pool.map(abs, [-1]))
    os.renames("places.json", "moved/places.json")
"""


def test_ordinary_programs_work_behind_the_barrier(space, barrier):
    """Filters elsewhere have hung asyncio and broken Python 3.14's default way to start workers.

    https://github.com/openai/codex/issues/33793 and https://github.com/openai/codex/issues/24943
    """
    space.write("ordinary.py", ORDINARY)
    method = "forkserver" if barrier == "landlock" else "fork"
    commit = "git init -q && git add probe.py && git -c user.name=a -c user.email=a@b commit -qm a"
    commands = f"{sys.executable} ordinary.py {method}", f"{commit} && yes | head -1"
    assert shell(space, *commands, timeout=20).outputs[:2] == ["[1]", "y"]


def test_a_python_action_outlives_the_thread_that_started_it(space):
    space.write("tools.py", "import itertools\nN = itertools.count()\ndef n(): return next(N)")
    space.tasklet(action("n", python="tools.py:n"), sandbox=True)
    graph = graph_nerve.compile("task.yml", generator=space.script({"n": {}}, DONE))
    thread = threading.Thread(target=graph.invoke, args=[{}])
    thread.start()
    thread.join()
    assert graph.invoke({})["messages"][2].text.startswith("1")


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("macOS", "needs Linux"),
        ("missing", "apt install bubblewrap"),
        ("forbidden", "allow user namespaces"),
        ("mcp", "'network: true'"),
        ("no folder", "create it"),
        ("store", "data folder"),
    ],
)
def test_a_run_is_refused_if_the_sandbox_cannot_be_enforced(
    space, outside, monkeypatch, fault, cure
):
    policy = {"no folder": {"write": ["~/none"]}, "store": {"write": ["~/data"]}}
    mcp = {"web": {"url": f"http://{os.environ['HTTP_TARGET']}"}} if fault == "mcp" else {}
    space.tasklet(action("mark", "/bin/sh -c ': >ran'"), sandbox=policy.get(fault, True), mcp=mcp)
    if fault == "forbidden":
        script = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
        space.write(outside / "bwrap", script).chmod(0o755)
    if fault in ("missing", "forbidden"):
        monkeypatch.setenv("PATH", str(outside))
    if fault == "macOS":
        monkeypatch.setattr(sys, "platform", "darwin")
    printed = space.cli("task.yml", "-G", space.script({"mark": {}}, DONE))
    assert (printed.code, cure in printed.err, Path("ran").exists()) == (3, True, False)


def test_an_action_in_the_callers_process_is_refused(space):
    def look() -> str:
        """Looks."""

    space.tasklet(sandbox=True)
    with pytest.raises(graph_nerve.UsageError, match="outside the sandbox"):
        space.play(DONE, tools=[look])


def test_a_link_that_a_sandboxed_command_made_is_never_written_through(space):
    theirs = space.write("../theirs", "theirs")
    plant = action("plant", ["sh", "-c", f"ln -s {theirs} r.html; ln -sf {theirs} log"])
    space.tasklet(plant, sandbox=True)
    flags = "-G", space.script({"plant": None}, DONE), "--record-to", "log"
    assert "has become a link" in space.cli("task.yml", "--run-id", "r", *flags).err
    for words in (["resume", "r", *flags], ["report", "r"]):
        assert "a sandboxed command could have made" in space.cli(*words).err
    assert theirs.read_text() == "theirs"


def test_a_tasklets_hooks_are_confined_and_the_operators_are_not(space, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    kinds = "before_call", "on_finish"
    own = {kind: f"sh -c 'touch {outside}/own; touch {kind}'" for kind in kinds}
    space.tasklet(sandbox=True, hooks=own)
    space.play(DONE, hooks={"on_finish": f"touch {outside}/operator"})
    assert all((space.folder / kind).exists() for kind in kinds)
    assert [path.name for path in outside.iterdir()] == ["operator"]
