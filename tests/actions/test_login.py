"""`login` and `logout`, and runs that use a login, against the SDK's authorization server."""

import re
import shlex
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import httpx2
import pytest

import graph_nerve
from graph_nerve.machine.home import data_folder
from tests.live.servers import free_port
from tests.support import DONE, FIXTURES, action, loopback, until
from tests.support.oauth import OAuthServer, log_in

ADD = {"add": {"a": 2, "b": 3}}


def use(space, oauth, *actions, server=None, **keys):
    server = {"url": oauth.url} | (server or {})
    space.tasklet(*actions, mcp={"web": server}, **{"using": ["task"]} | keys)


def type_command(space, message):
    words = shlex.split(re.search("`(graph-nerve login .*?)`", message)[1])[2:]
    return log_in(space, *words)


def paste(space, oauth, change=str):
    """Logs in with no browser: opens the printed address elsewhere, and pastes where it led."""

    def read_line():
        address = re.search(r"http\S+", sys.stderr.getvalue())[0]
        return change(httpx2.get(address, trust_env=False).headers["location"])

    with mock.patch("graph_nerve.cli.commands.remote.sys") as system:
        system.stdin.readline = read_line
        return oauth.login(space, "--no-browser")


def test_a_run_stops_with_the_command_before_any_request_and_resumes(space, oauth, server):
    use(space, oauth)
    server.script(ADD, DONE)
    stopped = space.cli("run", "task.yml", "-G", server.generator(), "--run-id", "r")
    assert stopped.code == 3
    assert f"`graph-nerve login {oauth.url}`" in stopped.err
    assert not server.requests
    assert not oauth.clients
    assert type_command(space, stopped.err).out == f"Logged in to {oauth.url} with read\n"
    assert space.cli("resume", "r").code == 0
    assert len(server.requests) == 2


def test_a_client_id_metadata_document_is_named_once(space):
    document = "https://client.invalid/graph-nerve.json"
    with OAuthServer(registers=False) as oauth:
        oauth.register(document, back := f"http://127.0.0.1:{free_port()}/back")
        assert oauth.login(space, "--client-metadata-url", "client.json").code == 2
        flags = ["--redirect-uri", back]
        login = oauth.login(space, "--client-metadata-url", document, *flags)
        assert login.code == 0, login.err
        use(space, oauth)
        assert space.play({"expire": {}}, ADD, DONE).outputs[1] == "5"
        assert oauth.login(space, *flags).code == 0


def test_a_server_with_only_sse_takes_a_login(space):
    with OAuthServer(sse=True) as oauth:
        use(space, oauth)
        assert type_command(space, space.play(DONE).run.reason).code == 0
        assert space.play(ADD, DONE).outputs[0] == "5"


def test_a_machine_with_no_browser_logs_in_by_a_pasted_address(space, oauth):
    assert "no address was pasted" in oauth.login(space, "--no-browser").err
    cut = paste(space, oauth, lambda address: address[:-5])
    assert (cut.code, "paste all of it" in cut.err) == (3, True)
    assert paste(space, oauth, lambda address: f" {address}\r\n").code == 0
    use(space, oauth)
    assert space.play(ADD, DONE).outputs[0] == "5"


def test_a_refused_login_fails_and_keeps_the_one_before(space, oauth):
    oauth.login(space)
    oauth.agrees = False
    refused = oauth.login(space)
    assert (refused.code, refused.out, "access_denied" in refused.err) == (3, "", True)
    use(space, oauth)
    assert space.play(ADD, DONE).outputs[0] == "5"


@pytest.mark.parametrize("secret", [None, "s3cret-of-the-client"])
def test_a_client_that_is_registered_by_hand_is_named_once(space, monkeypatch, secret):
    with OAuthServer(registers=False) as oauth:
        assert f"--issuer {oauth.issuer} --client-id ID" in oauth.login(space).err
        oauth.register("mine", back := f"http://127.0.0.1:{free_port()}/back", secret)
        flags = ["--client-id", "mine", "--redirect-uri", back]
        if secret:
            monkeypatch.setenv("MINE", secret)
            flags += ["--client-secret-env", "MINE"]
            assert f"add --issuer {oauth.issuer}" in oauth.login(space, *flags).err
            flags += ["--issuer", oauth.issuer]
        assert oauth.login(space, *flags).code == 0
        monkeypatch.delenv("MINE", raising=False)
        use(space, oauth)
        assert space.play({"expire": {}}, ADD, DONE).outputs[1] == "5"
        assert oauth.login(space).code == 0


def test_tokens_from_mid_run_are_masked_and_never_given_to_a_command(space, oauth, server):
    oauth.login(space)
    keep = action("keep", "sh -c 'echo $0 > kept' $TEXT")
    use(space, oauth, action("fetch", "cat told", store_to="TEXT"), keep)
    space.write("told", oauth.issued[0])
    server.script({"expire": {}}, {"leak": {}}, {"fetch": {}}, {"keep": {}}, DONE)
    played = space.play(generator=server.generator())
    assert played.outputs[1] == " ".join(["[secret MCP_LOGIN]"] * 4)
    assert space.read("kept") == "[secret MCP_LOGIN]\n"
    files = [one for one in data_folder().rglob("*") if one.is_file()]
    stored = [one.read_bytes() for one in files if one.parent.name != "logins"]
    everything = f"{stored} {played.events} {[vars(one) for one in server.requests]}"
    assert not [token for token in oauth.issued if token in everything]


def test_only_the_user_can_read_a_login_and_no_file_action_can(space, oauth, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(space.folder / "data"))
    oauth.login(space)
    (file,) = (space.folder / "data/logins").iterdir()
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    space.tasklet(using=["task", "filesystem"])
    played = space.play({"read_file": {"path": str(file)}}, DONE)
    assert "data folder, which no action may use" in played.outputs[0]


def test_a_login_goes_only_to_its_own_address(space, oauth):
    oauth.login(space)
    with OAuthServer() as other:
        for url in (other.url, f"{oauth.url}?team=2"):
            use(space, oauth, server={"url": url})
            assert "needs a login" in space.play(DONE).run.reason


def test_a_row_cannot_choose_a_login_but_the_user_can(space, oauth):
    oauth.login(space)
    use(space, oauth, server={"url": "$WHERE"})
    assert space.play(ADD, DONE, variables={"WHERE": oauth.url}).outputs[0] == "5"
    space.write("rows.csv", f"where\n{oauth.url}\n")
    printed = space.cli("run", "task.yml", "--each", "rows.csv", "-G", space.script(ADD, DONE))
    assert "no login is sent" in printed.out + printed.err


def test_a_header_of_the_tasklets_own_beats_a_login(space, oauth):
    oauth.login(space)
    use(space, oauth, server={"headers": {"authorization": "Bearer $TOKEN"}})
    wrong = space.play(DONE, variables={"TOKEN": "wrong"}).run.reason
    assert wrong.endswith("(HTTP 401): check the key in its 'headers'")
    assert space.play(ADD, DONE, variables={"TOKEN": oauth.issued[0]}).outputs[0] == "5"


def test_a_login_that_ends_in_mid_run_stops_it_until_the_next(space, oauth):
    oauth.login(space)
    use(space, oauth)
    stopped = space.play({"revoke": {}}, ADD, DONE, run_id="r").run
    assert (stopped.status, "needs a new login" in stopped.reason) == ("failed", True)
    type_command(space, stopped.reason)
    events = []
    assert graph_nerve.resume("r", on_event=events.append).status == "complete"
    assert next(one.content for one in events if one.type == "action_finished") == "5"


def test_a_missing_scope_is_in_the_command_and_earlier_ones_are_kept(space, oauth):
    oauth.login(space)
    oauth.required[:] = ["write"]
    use(space, oauth)
    reason = space.play(DONE).run.reason
    assert "--scope=write" in reason
    assert type_command(space, reason).out.endswith("with read, write\n")
    assert space.play(ADD, DONE).outputs[0] == "5"


def test_processes_at_once_refresh_once(space, oauth):
    """anomalyco/opencode#49439: each process spent the same refresh token."""
    oauth.login(space)
    use(space, oauth)
    oauth.access.clear()
    oauth.racers, script = 2, space.script(ADD, DONE)
    with space.spawn("run", "task.yml", "-G", script) as other:
        until(lambda: oauth.refreshes, 60)
        assert space.play(generator=script).outputs[0] == "5"
        assert other.wait(60) == 0
    assert (oauth.refreshes, oauth.reuses) == (1, 0)


def test_runs_and_calls_at_once_refresh_once(space, oauth):
    """anomalyco/opencode#34074: each call of one turn refreshed for itself."""
    oauth.login(space)
    use(space, oauth)
    script = space.script([ADD, {"add": {"a": 1, "b": 4}}], DONE)
    oauth.racers = 3
    ready = threading.Barrier(3, action=oauth.access.clear)

    def run(_):
        def wait_for_all(event):
            if event.type == "model_asked" and not outputs:
                ready.wait(30)
            outputs.extend([event.content] if event.type == "action_finished" else [])

        outputs = []
        graph_nerve.run("task.yml", generator=script, on_event=wait_for_all)
        return outputs[:2]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [["5", "5"]] * 3
    assert (oauth.refreshes, oauth.reuses) == (1, 0)


def test_a_token_that_expired_between_runs_is_refreshed_after_an_outage(space, oauth):
    """modelcontextprotocol/python-sdk#3250: a restart forgot the expiry, and asked for a login."""
    oauth.lifetime = 1
    oauth.login(space)
    oauth.lifetime, oauth.down = 3600, {"/token"}
    use(space, oauth)
    time.sleep(1)
    reason = space.play(DONE).run.reason
    assert "503" in reason
    assert "its login is kept" in reason
    oauth.down = set()
    assert until(lambda: space.play(ADD, DONE).outputs)[0] == "5"
    assert oauth.refreshes == 1


def test_logout_revokes_and_deletes(space, oauth):
    oauth.login(space)
    out = space.cli("logout", oauth.url)
    assert (out.code, out.err, oauth.refresh) == (0, "", {})
    assert oauth.issued[1].encode() not in (data_folder("logins") / "oauth.sqlite3").read_bytes()
    assert space.cli("logout", oauth.url).code == 2


def test_a_stored_login_is_read_and_logout_says_what_it_could_not_revoke(space):
    with closing(sqlite3.connect(data_folder("logins") / "oauth.sqlite3")) as database:
        database.executescript((FIXTURES / "logins-1.sql").read_text())
    out = space.cli("logout", "https://mcp.example/mcp")  # It has no revocation endpoint to call.
    assert (out.code, "not revoked" in out.err) == (0, True)


def test_a_damaged_store_of_logins_is_named(space, oauth):
    (data_folder("logins") / "oauth.sqlite3").write_text("no database" * 20)
    use(space, oauth)
    cure = f"delete {data_folder('logins')} and log in again"
    assert cure in space.play(DONE).run.reason
    assert cure in oauth.login(space).err


def test_bad_input_names_its_cure(space, oauth):
    for words, cure in [
        (["task.yml"], "as the tasklet's 'url' has it"),
        ([oauth.url, "--client-secret-env", "X"], "needs --client-id"),
        ([oauth.url, "--client-id", "a", "--client-secret-env", "UNSET"], "no variable"),
        ([oauth.url, "--redirect-uri", "back"], "write --redirect-uri like"),
    ]:
        printed = log_in(space, *words)
        assert (printed.code, cure in printed.err) == (2, True), printed.err
    with loopback(lambda *request: (404, {}, b"")) as address:
        assert "publishes no OAuth metadata" in log_in(space, f"http://{address}/mcp").err
