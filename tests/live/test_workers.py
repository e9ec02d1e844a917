"""Submitting runs to workers that share nothing but real PostgreSQL and Temporal servers."""

import base64
import json
import os
import random
import re
import signal
import subprocess
import time

import httpx
import pytest
from mcp import types

from tests.live.cluster import PASSWORD, TemporalServer
from tests.live.servers import program
from tests.runs.test_crashes import check_effects, write_branches
from tests.spec.test_git_tasklets import Repository
from tests.support import DONE, POSTGRES, action, is_gone, until
from tests.support.served import Served, add_token

pytestmark = pytest.mark.live
TOKEN = "a-token-of-the-workers"


@pytest.fixture(scope="module")
def temporal():
    with TemporalServer() as server:
        yield server


class Team:
    """Starts workers, each with its own data folder. Their actions write to `outside`."""

    def __init__(self, space, queue):
        self.space, self.queue, self.workers = space, queue, []
        self.outside = space.folder.parent / "outside"
        self.outside.mkdir()

    def hire(self, *flags, queue=None, **env):
        home = self.outside.parent / f"worker-{len(self.workers)}"
        home.mkdir()
        env = os.environ | {"GRAPH_NERVE_HOME": str(home), "OUTSIDE": str(self.outside)} | env
        with (home / "log").open("w") as log:
            words = ["worker", "--queue", queue or self.queue, *flags]
            worker = self.space.spawn(*words, cwd=home, env=env, stdout=log, stderr=log)
        worker.log, worker.home = (home / "log").read_text, home
        self.workers.append(worker)
        until(lambda: "at once" in worker.log() or worker.poll() is not None, 90)
        assert worker.poll() is None, worker.log()
        return worker

    def submit(self, *replies, flags=("--run-id", "r"), tasklet="task.yml"):
        script = self.space.script(*replies)
        return self.space.cli("submit", tasklet, "-G", script, "--queue", self.queue, *flags)

    def show(self, run_id="r"):
        return self.space.cli("show", run_id, "--json").json

    def reaches(self, status, run_id="r", seconds=60):
        until(lambda: time.sleep(0.2) or self.show(run_id)["status"] == status, seconds)
        return self.show(run_id)

    def marks(self):
        file = self.outside / "marks"
        return file.read_text().split() if file.exists() else []

    def start_gated_run(self):
        """Submits run `r`, which writes marks a and b, waits for `open_gate`, and then writes c."""
        self.space.tasklet(MARK, GATE)
        assert self.submit({"mark": "a"}, {"gate": "b"}, {"mark": "c"}, DONE).code == 0
        until(lambda: "b" in self.marks(), 60)

    def open_gate(self):
        (self.outside / "open").touch()


def shell(name, script, **keys):
    return action(name, ["sh", "-c", script.replace("$", "$$"), "sh", "$PAYLOAD"], "x", **keys)


MARK = shell("mark", 'echo "$1" >> $OUTSIDE/marks')
GATE = shell(
    "gate",
    'echo $$ > $OUTSIDE/pid; echo "$1" >> $OUTSIDE/marks; '
    "until [ -e $OUTSIDE/open ]; do sleep 0.1; done; echo passed",
)


@pytest.fixture
def team(space, postgres, temporal, monkeypatch, request):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    team = Team(space, request.node.name)
    yield team
    for worker in team.workers:
        worker.kill()
        worker.wait()
        assert "Traceback" not in worker.log() and PASSWORD not in worker.log()


def test_a_tasklet_is_sent_to_the_worker_but_its_secret_is_not(space, team, temporal):
    space.write("job/tell.sh", '#!/bin/sh\necho "$(cat words.txt) $1" | tee $OUTSIDE/marks out\n')
    (space.folder / "job/tell.sh").chmod(0o755)
    space.write("job/words.txt", "hello")
    space.write("job/.env", f"TOKEN={TOKEN}")
    space.write("common/where.py", "import os; print('in', os.getcwd())")
    space.tasklet(action("where", "$GRAPH_NERVE_PYTHON where.py"), file="common/child.yml")
    tools = action("tell", "./tell.sh $TOKEN"), action("ask", tasklet="../common/child.yml")
    space.tasklet(*tools, secrets=["TOKEN", "UNSET"], file="job/task.yml")
    queued = team.submit({"tell": ""}, {"ask": "Go."}, {"where": ""}, DONE, DONE, tasklet="job")
    assert (queued.code, queued.out) == (0, "r\n") and ".env" in queued.err
    assert team.show()["status"] == "queued"
    subprocess.run(["rm", "-r", "job", "common", "script.yml"], check=True)

    lacking = team.hire()
    assert "lacks TOKEN" in team.reaches("failed")["reason"]
    lacking.terminate()
    assert lacking.wait(30) == 0
    worker = team.hire(TOKEN=TOKEN)
    resumed = space.cli("resume", "r")
    assert (resumed.code, resumed.out) == (0, "done\n")
    assert team.marks() == ["hello", TOKEN] and "hello [secret TOKEN]" in resumed.err
    assert f"in {worker.home}" in resumed.err
    kept = re.search(r"the run wrote are on \S+, in (.*)", resumed.err)[1]
    assert os.listdir(kept).count("out") == 1  # noqa: PTH208

    words = [program("pg_dump"), os.environ["GRAPH_NERVE_DB"]]
    dump = subprocess.check_output(words, text=True)
    assert b"hello".hex() in dump and TOKEN not in dump and TOKEN.encode().hex() not in dump
    calls = json.loads(temporal.command("workflow", "list", "-o", "json").stdout)
    assert len(calls) >= 2
    for call in (call for call in calls if call["taskQueue"].startswith(team.queue)):
        shown = temporal.command(
            *("workflow", "show", "-w", call["execution"]["workflowId"], "-o", "json"),
            "--no-json-shorthand-payloads",
        )
        payloads = re.findall(r'"data":\s*"(.*?)"', shown.stdout)
        assert set(map(base64.b64decode, payloads)) == {b'"r"'}

    fork = space.cli("fork", "r", "--step", 0, "-D", "TOKEN=another", "--json")
    assert fork.json["status"] == "complete" and "hello [secret TOKEN]" in fork.err


def test_a_worker_runs_a_git_tasklet_that_only_its_submitter_fetched(space, team):
    space.tasklet(action("read", "cat word", complete_task=True), file="agents/a/task.yml")
    space.write("agents/a/word", "first")
    repo = Repository(space.folder / "agents")
    repo.git("init", "-q")
    address = repo.at(f"{repo.commit('v1')}#a")
    assert space.cli("trust", address).code == 0
    assert team.submit({"read": None}, tasklet=address).code == 0
    team.hire()
    team.reaches("complete")
    assert team.show()["result"] == "first"


def test_each_row_is_one_run_however_often_it_is_submitted(space, team):
    space.tasklet(shell("mark", 'echo "$CITY" >> $OUTSIDE/marks', env={"CITY": "$CITY"}))
    space.write("rows.csv", b"\xef\xbb\xbfTrips\r\n\r\ncity;note\r\nOslo;a\r\n;\r\nRome;b\r\n")
    flags = ["--each", "rows.csv", "--run-id", "trip"]
    ids = team.submit({"mark": "x"}, DONE, flags=flags).out.split()
    assert len(ids) == 2 and team.submit({"mark": "x"}, DONE, flags=flags).out.split() == ids
    other = team.submit(DONE, flags=["--run-id", ids[0], "-D", "CITY=Bern"])
    assert other.code == 2 and "another task" in other.err
    [batch] = space.cli("runs", "--json").json
    assert space.cli("cancel", batch["run_id"]).code == 0
    assert team.show(batch["run_id"])["counts"] == {"cancelled": 2}

    worker = team.hire()
    space.script({"mark": "x"}, DONE)
    waited = space.cli("resume", batch["run_id"], "--json")
    assert waited.code == 0 and [run["status"] for run in waited.json] == ["complete"] * 2
    assert team.submit({"mark": "x"}, DONE, flags=flags).code == 2
    assert sorted(team.marks()) == ["Oslo", "Rome"]
    assert not list((worker.home / "folders").iterdir())
    gave_up = team.submit({"task_impossible": "no"}, flags=["--wait", "-D", "CITY=Bern"])
    assert gave_up.code == 1 and "taken by worker" in gave_up.err


def test_a_pending_approval_occupies_no_worker_and_runs_can_be_cancelled(space, team):
    space.tasklet(MARK | {"confirm": True}, GATE)
    team.hire("--concurrency", 1)
    asked = team.submit({"mark": "a"}, DONE, flags=["--run-id", "asks", "--wait"])
    assert asked.code == 4 and "resume asks --approve" in asked.err
    team.submit({"gate": "b"}, DONE)
    until(lambda: team.marks() == ["b"])
    team.submit({"gate": "never"}, DONE, flags=["--run-id", "waits"])
    time.sleep(2)
    assert team.show("waits")["status"] == "queued"

    assert space.cli("cancel", "r", "waits").code == 0
    assert is_gone((team.outside / "pid").read_text())
    assert space.cli("resume", "asks", "--approve").code == 0
    assert team.marks() == ["b", "a"]
    assert [team.show(run_id)["status"] for run_id in ("r", "waits")] == ["cancelled"] * 2


def test_an_approval_holds_on_another_worker_of_the_same_store(space, team, postgres):
    space.tasklet(action("where", "echo $PWD", confirm=True))
    team.hire(GRAPH_NERVE_DB=postgres.new_database())
    team.submit({"where": ""}, DONE)
    first = team.hire()
    assert team.reaches("paused")["approvals"][0]["command"] == "echo $PWD"
    first.terminate()
    first.wait()
    second = team.hire()
    resumed = space.cli("resume", "r", "--approve")
    assert resumed.code == 0 and str(second.home) in resumed.err


def test_sigterm_lets_the_action_finish_and_hands_the_run_on(space, team):
    first = team.hire()
    team.start_gated_run()
    first.terminate()
    until(lambda: "stopping" in first.log())
    team.open_gate()
    assert first.wait(15) == 0
    assert (team.marks(), team.show()["status"]) == (["a", "b"], "queued")
    team.hire()
    team.reaches("complete")
    assert team.marks() == ["a", "b", "c"] and "unknown" not in space.cli("show", "r").out


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_workers_run_goes_on_elsewhere(space, team, blow):
    first = team.hire()
    team.start_gated_run()
    team.hire()
    first.send_signal(blow)
    team.reaches("complete", seconds=30)
    story = space.cli("show", "r").out
    assert "outcome is unknown" in story

    team.open_gate()
    if blow == signal.SIGSTOP:
        first.send_signal(signal.SIGCONT)
        until(lambda: "taken run r over" in first.log())
    assert team.marks() == ["a", "b", "c"] and space.cli("show", "r").out == story


def test_a_lost_workers_run_goes_ahead_of_the_queue(space, team):
    first = team.hire("--concurrency", 1)
    team.start_gated_run()
    space.tasklet(action("nap", "sleep 1", env={"ROW": "$ROW"}))
    space.write("rows.csv", "\n".join(["ROW", *map(str, range(120))]))
    assert team.submit({"nap": ""}, DONE, flags=["--each", "rows.csv"]).code == 0
    team.hire("--concurrency", 1)
    first.kill()
    team.reaches("complete", seconds=30)
    assert team.marks() == ["a", "b", "c"]


def test_restarts_of_both_servers_only_delay_runs(space, team, postgres, temporal):
    team.hire("--concurrency", 1)
    team.start_gated_run()
    team.submit({"mark": "d"}, DONE, flags=["--run-id", "next"])
    temporal.stop()
    refused = team.submit(DONE, flags=["--run-id", "refused"])
    assert refused.code == 3 and "TEMPORAL_ADDRESS" in refused.err
    time.sleep(11)  # Past the heartbeat's timeout, so Temporal gives the run up for lost.
    temporal.start()
    team.hire("--concurrency", 2)
    team.reaches("complete", "next")

    postgres.stop()
    assert "GRAPH_NERVE_DB" in space.cli("runs").err
    team.open_gate()
    time.sleep(2)
    postgres.start()
    team.reaches("complete")
    assert team.marks() == ["a", "b", "d", "c"] and "unknown" not in space.cli("show", "r").out
    assert len(space.cli("runs", "--json").json) == 2


@pytest.mark.parametrize("fixture", POSTGRES, ids=lambda path: path.stem)
def test_a_run_submitted_by_an_earlier_release_can_be_resumed(space, team, postgres, fixture):
    postgres.load(fixture)
    team.hire(queue="graph-nerve")
    resumed = space.cli("resume", "sent", "--approve")
    assert (resumed.code, resumed.out) == (0, "packed words\n")


def test_a_sandbox_holds_on_a_worker(space, team):
    program("bwrap")
    script = "echo x > own; cat own; ls $GRAPH_NERVE_HOME; touch $OUTSIDE/marks || echo refused"
    space.tasklet(shell("try", script, complete_task=True), sandbox=True)
    assert team.submit({"try": "x"}).code == 0
    team.hire()
    assert team.reaches("complete")["result"].split() == ["x", "files", "folders", "refused"]
    assert not (team.outside / "marks").exists()


def test_a_question_and_a_follow_up_reach_a_worker(space, team):
    space.tasklet(using=["task", "user", "memory"], memory_store="notes")
    space.write("../notes.txt", "The gate is 7.")
    team.hire()
    note = {"save_memory": {"key": "city", "text": "Oslo"}}
    flags = ["--run-id", "r", "--wait", "--json", "--attach", "../notes.txt"]
    asked = team.submit({"ask_user": "Where?"}, note, DONE, {"task_complete": "two"}, flags=flags)
    assert (asked.code, asked.json["question"]) == (4, "Where?")
    assert space.cli("resume", "r", "-P", "To Oslo").out == "done\n"
    assert space.cli("resume", "r", "-P", "And back?").out == "two\n"
    request = space.cli("show", "r", "--step", 4).out
    assert all(text in request for text in ("The gate is 7.", "To Oslo", "And back?"))
    assert space.cli("memory", "notes").out == "city: Oslo\n"


def test_a_gate_and_a_folders_memories_hold_on_a_worker(space, team):
    space.tasklet(using=["task", "memory"], memory_store="notes", memory_scope="folder")
    team.hire()
    steps = {"save_memory": {"key": "city", "text": "Oslo"}}, DONE
    flags = ["--run-id", "r", "--wait", "--fail-if"]
    printed = team.submit(*steps, flags=[*flags, "result == 'done'"])
    assert (printed.code, printed.out) == (5, "done\n")
    assert team.submit(*steps, flags=[*flags, "result"]).code == 2
    assert space.cli("resume", "r", "--fail-if", "false").code == 0
    assert space.cli("memory").out == f"notes:{space.folder}: 1\n"


def test_branches_survive_workers_that_are_killed_and_each_gets_its_own_approval(space, team):
    steps, wanted = write_branches(space, "$$OUTSIDE/marks")
    assert team.submit(tasklet="branches.yml").code == 0
    chance = random.Random(1)
    for _ in range(3):
        worker, before = team.hire(), len(team.marks())
        until(lambda: len(team.marks()) > before or team.show()["status"] == "paused", 90)  # noqa: B023
        time.sleep(chance.uniform(0, 0.1))
        worker.kill()
    team.hire()
    keys = [one["key"] for one in team.reaches("paused")["approvals"]]
    assert keys == ["4[1]", "4[2]", "4[3]"]
    for key in reversed(keys):
        space.cli("resume", "r", "--approve", "--call", key)
    assert team.marks()[-3:] == ["sent-3", "sent-2", "sent-1"]
    check_effects(space, team.show(), steps, wanted, team.marks())


def test_a_server_hands_its_runs_to_workers(space, team):
    async def approve(context, form):
        return types.ElicitResult(action="accept", content={"approve": True})

    mark = shell("mark", 'echo "$CITY" >> $OUTSIDE/marks', env={"CITY": "$CITY"}, confirm=True)
    space.tasklet(mark, name="trip", inputs={"city": "Oslo"})
    flags = "-G", space.script({"mark": "x"}, DONE), "--workers", "--queue", team.queue
    worker = team.hire()
    with Served(space, "task.yml", *flags) as served:
        result = served.mcp(
            lambda client: client.call_tool("trip", {"city": "Rome"}), elicitation_callback=approve
        )
        assert (result.content[0].text, team.marks()) == ("done", ["Rome"])
        assert ": complete" in worker.log()
        worker.terminate()
        worker.wait(30)
        with pytest.raises(httpx.ReadTimeout):
            served.post("trip", "Bern", timeout=5)
        until(lambda: space.cli("runs", "--json").json[0]["status"] == "cancelled")


def test_the_runs_api_works_with_workers(space, team):
    space.tasklet(shell("mark", 'echo "$1" >> $OUTSIDE/marks', confirm=True), name="trip")
    flags = "-G", space.script({"mark": "x"}, DONE), "--workers", "--queue", team.queue
    token, key = add_token(space, "ann", "--approver"), {"idempotency-key": "k"}
    team.hire()
    with Served(space, "task.yml", *flags) as served:
        api, body = served.api(token), {"tasklet": "trip"}
        [run_id] = {api.post("/runs", json=body, headers=key).json()["run_id"] for _ in range(2)}
        assert [*api.events(run_id).values()][-1]["status"] == "paused"
        answers = [api.resume(run_id, approve=True, call="1.1").status_code for _ in range(2)]
        api.reaches(run_id, "complete")
        assert (answers, team.marks(), api.listed()) == ([202, 409], ["x"], [run_id])


def test_a_worker_imports_a_package_from_the_submitted_copy(space, team):
    space.write("lib/rates.py", "RATE = 20\ndef rate(): return RATE")
    space.write("lib/shop.py", "from .rates import RATE\ndef vat(net: int): return net + RATE")
    own = [action("total", python="lib.shop:vat", complete_task=True)]
    space.tasklet(tool_box=[{"python": "lib/rates.py", "tools": own}])
    assert team.submit({"rate": {}}, {"total": 1}).code == 0
    space.write("lib/rates.py", "raise SystemExit('this is not the copy')")
    team.hire()
    until(lambda: team.show()["status"] == "complete")
    assert team.show()["result"] == "21"
