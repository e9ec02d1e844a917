"""The web page, as a browser with no scripts uses it. `live/test_page.py` has a real one."""

import re

import httpx

import graph_nerve
from tests.support import BOTH, DONE, HOSTILE, action, listed, notes, until, write
from tests.support.served import Served, add_token


def hidden(page):
    """The hidden fields of a page's forms."""
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))


def test_a_link_leads_through_the_sign_in_and_no_other_site_can_answer(space, tasklets):
    ci, ann = add_token(space, "ci"), add_token(space, "ann", "--approver")
    with Served(space, *tasklets, "--public-url", "https://agents.example/team") as served:
        run_id = served.api(ci).start("mail")
        served.api(ci).reaches(run_id, "paused")
        browser = httpx.Client(base_url=served.url, follow_redirects=True, trust_env=False)
        form = hidden(asked := browser.get(f"/page/{run_id}"))
        assert "echo sent" not in asked.text and "gn_" not in served.log.read_text()
        # Behind a proxy, no address may leave the folder that the server is under.
        assert asked.history[0].headers["location"].startswith("../sign-in")
        assert browser.post("/sign-in", data=form | {"token": "wrong"}).status_code == 403
        page = browser.post("/sign-in", data=form | {"token": ann})
        assert page.url.path == f"/page/{run_id}" and "Started by ci" in page.text
        assert not re.search(r'(href|action|src)="(/|http)', page.text + browser.get("/").text)
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        for elsewhere in ("//evil.example", "https://evil.example", "page/../../x"):
            sent = served.http.post("/sign-in", data={"token": ann, "next": elsewhere})
            assert sent.headers["location"] == "./"
        proxied = {"origin": "https://agents.example"}
        cookie = served.http.post("/sign-in", data={"token": ann}, headers=proxied).headers
        assert re.search("HttpOnly.*SameSite=lax; Secure", cookie["set-cookie"])

        path, yes = f"/page/{run_id}/answer", hidden(page) | {"approve": "yes"}
        caller = served.browse(ci)
        own = caller.get("/")
        assert "Only an approver" in own.text
        for reply, status in [
            (browser.post(path, data=yes | {"form_key": ""}), 403),
            (browser.post(path, data=yes, headers={"origin": "http://localhost:1"}), 403),
            (browser.post(path, data=yes | {"shown": "another command"}), 409),
            (browser.post(f"/runs/{run_id}/resume", json={"approve": True, "call": "1.1"}), 401),
            (caller.post(path, data=yes | hidden(own)), 403),
        ]:
            assert reply.status_code == status
        assert notes(space) == []
        assert [browser.post(path, data=yes).status_code for _ in range(2)] == [200, 409]
        until(lambda: "To whom?" in caller.get("/").text)
        late = browser.post(path, data=yes | {"approve": "no"})
        assert "ann has approved that call already, and it has run" in late.text
        assert browser.get(f"/page/{run_id}/").url.path == f"/page/{run_id}"
        assert f"in {space.folder}<" in page.text and "for under a minute" in page.text
        caller.post(path, data=hidden(caller.get("/")) | {"text": "Ann\r\nBo"})
        assert served.api(ci).reaches(run_id, "complete")["result"] == "Ann\nBo"

        stolen = dict(browser.cookies)
        browser.post("/sign-out", data=yes)
        browser.cookies.update(stolen)
        space.cli("token", "rm", "ci")
        assert browser.get("/").url.path == caller.get("/").url.path == "/sign-in"
    assert notes(space) == ["sent"]


def test_ui_shows_the_whole_store_to_its_user_alone(space, tasklets, monkeypatch):
    say = action("say", "sh -c 'echo $PIN >> notes' ", "x", confirm=True)
    locked = write(space, "locked", say, replies=[{"say": HOSTILE}, DONE], secrets=["PIN"])
    space.cli("run", locked, "--run-id", "locked", "-D", "PIN=47114711")
    space.cli("run", "mail.yml", "--run-id", "mine")
    with (
        Served(space, "greet.yml", command="ui", log="ui.log") as ui,
        Served(space, *tasklets) as served,
    ):
        named = {"token": add_token(space, "ann", "--approver")}
        assert ui.http.get("/").status_code == 303
        assert ui.http.post("/sign-in", data=named).status_code == 403
        browser = ui.browse(ui.own_token)
        # A browser has one jar for all ports, and signing in to one must not sign out of another.
        browser.get(f"{served.url}/sign-in", params={"token": served.own_token})
        assert browser.get(f"{served.url}/page/mine").status_code == 404
        home = browser.get("/").text
        assert home.count(">Approve<") == 2 and "<img" not in home and "\u202e" not in home
        assert "run-mine" not in browser.get("/?tasklet=locked").text

        def approve(run_id):
            form = hidden(browser.get(f"/page/{run_id}")) | {"approve": "yes"}
            return browser.post(f"/page/{run_id}/answer", data=form)

        # An answer that can't be acted on is not used up.
        assert "PIN" in approve("locked").text and listed(space)["locked"] == "paused"
        approve("mine")
        until(lambda: notes(space) == ["sent"])

        form = hidden(browser.get("/new/greet")) | {"input-who": "Zoë", "input-times": "many"}
        refused = browser.post("/new/greet", data=form)
        assert refused.status_code == 400 and "Zoë</textarea>" in refused.text
        [path] = {browser.post("/new/greet", data=form | {"input-times": ""}).url for _ in "12"}
        until(lambda: "Zoë x1" in browser.get(path).text)
    assert len(listed(space)) == 3


def test_a_served_workflow_is_described_as_it_ran(space, tasklets):
    ann = add_token(space, "ann", "--approver")
    send = action("send", "true", confirm=True)
    write(space, "ship", send, replies=[{"send": None}, DONE])
    inputs = {"region": {"description": "Where."}}
    space.write("flow.yml", {"inputs": inputs, "tasks": {"ship": {}}, "fail_if": "true"})
    with Served(space, "flow.yml") as served:
        api, browser = served.api(ann), served.browse(ann)
        run_id = api.start("flow", inputs={"region": "<north>"})
        key = api.reaches(run_id, "paused")["approvals"][0]["key"]
        assert browser.get("/").text.count("region: &lt;north&gt;") == 2  # Waiting, and listed.
        assert "To go on" not in browser.get(f"/page/{run_id}").text
        for wrong, cure in [
            ({"approve": True, "call": "9.9"}, f"it waits for approval of call {key}"),
            ({"prompt": "yes"}, f"it waits for approval of call {key}"),
            ({"approved": True}, "the keys are approve, call, command, prompt"),
        ]:
            assert cure in api.resume(run_id, **wrong).json()["error"]["message"]
        api.resume(run_id, approve=True, call=key)
        api.reaches(run_id, "complete")
        page = browser.get(f"/page/{run_id}").text
    header = re.search("<header>.*</header>", page, re.DOTALL)[0]
    assert "gate failed" in header and "ship-script.yml" in header and "local:" not in header
    assert "Taken by server" in page and "by worker" not in page
    shown = space.cli("show", run_id).out
    assert "taken by server" in shown and f"{run_id}: flow on replay://" in shown


@BOTH
def test_the_inbox_counts_the_calls_that_have_no_card_yet(space):
    say = action("say", "echo", "x", confirm=True, parallel=True)
    task = write(space, "two", say, replies=[[{"say": "a"}, {"say": "b"}]])
    for _ in range(103):
        graph_nerve.run(task)
    with Served(space, command="ui") as ui:
        page = ui.browse(ui.own_token).get("/").text
    assert page.count("<article") == 200
    assert ">206 waiting<" in page and "(206) Waiting" in page and "And 6 more" in page


def test_ui_links_a_fork_to_its_original(space):
    space.cli("run", write(space, "done", replies=[DONE]), "--run-id", "first")
    space.cli("fork", "first", "--step", 0, "--run-id", "second")
    with Served(space, command="ui") as ui:
        assert 'href="second"' in ui.browse(ui.own_token).get("/page/first").text
