"""The page's form, its uploads, and the screen of a batch."""

import html
import re
import time

from graph_nerve.machine.home import data_folder
from tests.server.test_page import hidden
from tests.store.test_search import BOTH
from tests.support import DONE, action, listed, until, write
from tests.support.served import Served, add_token

# It fails for a name that has a file `bad-NAME`, and notes each start and end.
PAY = 'echo + >> log; sleep 0.05; echo - >> log; test ! -e "bad-$0" && printf "paid $0"'


def write_pay(space, **keys):
    pay = action("pay", ["sh", "-c", PAY, "$WHO"], complete_task=True)
    replies = [{"pay": None}, {"task_impossible": "The bank said no."}]
    return write(space, "pay", pay, replies=replies, inputs={"who": {"description": "A"}}, **keys)


def send(browser, tasklet, files=(), **fields):
    form = hidden(browser.get(f"/new/{tasklet}")) | fields
    return browser.post(f"/new/{tasklet}", data=form, files=[("files", file) for file in files])


def settled(browser, path):
    def read():
        page = browser.get(path)
        is_going = "running" in re.search("<title>.*</title>", page.text)[0]
        return None if is_going or "remaining row" in page.text else page

    return until(read, 90)


def progress(page):
    return re.search('id="progress">(.*) ·', page.text)[1]


@BOTH
def test_every_failure_of_an_uploaded_batch_is_found_by_its_owner_alone(space, database):
    task = write_pay(space, fail_if="result == 'paid n5'", prompt="Pay from $ACCOUNT.")
    ann, bob = add_token(space, "ann"), add_token(space, "bob")
    sheet = "who,account\n" + "".join(f"n{number},theirs\n" for number in range(6)) + ",x\n"
    space.write("bad-n1", "")
    with Served(space, task, "-D", "ACCOUNT=ours", "--concurrency", 1) as served:
        browser, other = served.browse(ann), served.browse(bob)
        path = send(browser, "pay", [("May.csv", sheet)], each="row").url.path
        page = settled(browser, path)
        assert progress(page) == "4 complete, 1 impossible, 1 gate failed, 1 failed"
        assert "1 row can't be run or redone" in page.text
        assert space.read("log").split() == ["+", "-"] * 6  # One at a time.
        bad = browser.get(path, params={"status": "unsuccessful"}).text
        assert re.findall(r">Row (\d+)", bad) == ["3", "7", "8"]
        assert "The bank said no." in bad and "it has no who" in bad and "uploads" not in bad
        for query, count in {"status=unsuccessful": 1, "q=N4+ours": 1, "q=theirs": 0}.items():
            assert browser.get(f"/?{query}").text.count("<li>") == count
            assert "<li>" not in other.get(f"/?{query}").text
        theirs = hidden(other.get("/")) | {"round": "1", "redo": "all"}
        replies = [other.get(path), other.get(f"{path}/results")]
        replies += [other.post(f"{path}/{verb}", data=theirs) for verb in ("go-on", "cancel")]
        assert {reply.status_code for reply in replies} == {404}

        (space.folder / "bad-n1").unlink()
        redo = hidden(page) | {"redo": "failed"}
        assert [browser.post(f"{path}/go-on", data=redo).status_code for _ in "12"] == [200, 409]
        assert progress(settled(browser, path)).startswith("5 complete")
        assert "paid n1" in browser.get(f"{path}/results?as=.csv").text
        assert len(space.read("log").split()) == 14
    assert space.cli("rm", path.rpartition("/")[2]).code == 0
    assert (listed(space), [*data_folder("uploads").iterdir()]) == ({}, [])


def test_uploaded_names_lead_nowhere_and_lose_no_file(space):
    """https://github.com/datalab-to/marker/pull/1022, https://github.com/nexu-io/open-design/pull/166"""
    names = ["../../up.txt", "a.txt", "A.txt", "测试.txt", ".env", "é" * 300 + ".txt"]
    files = [(name, f"text {number}") for number, name in enumerate(names)]
    with Served(space, write(space, "read", replies=[DONE]), command="ui") as ui:
        browser = ui.browse(ui.own_token)
        path = send(browser, "read", files, each="file").url.path
        assert progress(settled(browser, path)) == "6 complete"
        kept = {file.name for file in data_folder().rglob("documents/*")}
        assert kept == {"up.txt", "a.txt", "A (2).txt", "测试.txt", "env", "é" * 75 + ".txt"}
        one = send(browser, "read", [("测试.txt", "the terms")])
        until(lambda: "the terms" in browser.get(one.url.path).text)
        assert "1 run and 1 batch" in " ".join(browser.get("/?q=测试").text.split())
        for wrong, each, cause in [
            ([], "file", "no file came"),
            (files, "row", "one sheet"),
            ([("a.xlsx", "no workbook")], "row", "a.xlsx"),
            ([("a.txt", "x")] * 201, "file", "200 files at most"),
            ([("a.txt", "x" * 20_000_001)], "file", "20 MB in all"),
        ]:
            refused = send(browser, "read", wrong, each=each)
            assert refused.status_code == 400 and cause in refused.text
            assert "uploads" not in refused.text
    assert len([*data_folder("uploads").iterdir()]) == 1


def test_an_uploaded_batch_goes_on_after_a_crash(space):
    wait = action("wait", ["sh", "-c", "until test -e go; do sleep 0.1; done"])
    task = write(space, "slow", wait, replies=[{"wait": None}, DONE], inputs={"n": {}})
    words, ann = (task, "--name", "shop", "--concurrency", 1), add_token(space, "ann")
    first = Served(space, *words)
    sheet = ("n.csv", "n\n" + "\n".join("abcdef"))
    path = send(first.browse(ann), "slow", [sheet], each="row").url.path
    first.kill()
    space.write("go", "")
    with Served(space, *words) as second:
        assert progress(settled(second.browse(ann), path)) == "6 complete"


def test_a_stopped_batch_begins_no_row_until_it_is_asked_to(space):
    wait = action("wait", ["sh", "-c", "until test -e go; do sleep 0.1; done"])
    task = write(space, "slow", wait, replies=[{"wait": None}, DONE], inputs={"n": {}})
    with Served(space, task, command="ui") as ui:
        browser = ui.browse(ui.own_token)
        path = send(browser, "slow", [("n.csv", "n\n" + "\n".join("abcdef"))], each="row").url.path
        until(lambda: "4 running" in browser.get(path).text)
        browser.post(f"{path}/cancel", data=hidden(browser.get(path)))
        page = browser.get(path)
        assert progress(page) == "4 cancelled, 2 queued"
        space.write("go", "")
        browser.post(f"{path}/go-on", data=hidden(page) | {"redo": "2"})
        until(lambda: progress(browser.get(path)) == "3 cancelled, 2 queued, 1 complete")
        until(lambda: "2 remaining rows" in browser.get(path).text)
        browser.post(f"{path}/go-on", data=hidden(browser.get(path)))
        assert progress(settled(browser, path)) == "3 complete, 3 cancelled"


def test_a_batch_from_the_terminal_is_redone_in_ui(space):
    space.write("rows.csv", "who\nann\nbob\n")
    space.write("bad-bob", "")
    space.cli("run", write_pay(space), "--each", "rows.csv", "-o", "out.csv")
    (space.folder / "bad-bob").unlink()
    with Served(space, command="ui") as ui:
        browser = ui.browse(ui.own_token)
        [path] = re.findall(r'href="(batch/[^"]*)"', browser.get("/").text)
        browser.post(f"/{path}/go-on", data=hidden(browser.get(f"/{path}")) | {"redo": "failed"})
        until(lambda: "paid bob" in space.read("out.csv"))
    assert len(space.read("log").split()) == 6


def test_a_form_is_read_as_a_person_means_it(space):
    inputs = {"who": {}, "share": {"type": "number"}, "count": {"type": "integer"}}
    task = write(space, "form", replies=[DONE], inputs=inputs, prompt="<$WHO> $SHARE $COUNT")
    with Served(space, task, command="ui") as ui:
        browser = ui.browse(ui.own_token)
        typed = {"input-who": " 007\r\n", "input-share": ".5", "input-count": "007"}
        for wrong in ({"input-who": "   "}, {"input-share": "nan"}, {"input-count": "1.5"}):
            assert send(browser, "form", **typed | wrong).status_code == 400
        assert listed(space) == {}
        send(browser, "form", **typed)
        assert "<007> 0.5 7" in html.unescape(browser.get("/").text)


@BOTH
def test_all_5_failures_among_200_rows_are_found(space, database):
    failing = [0, 99, 100, 150, 199]
    for number in failing:
        space.write(f"bad-n{number}", "")
    sheet = "who\n" + "".join(f"n{number}\n" for number in range(200))
    with Served(space, write_pay(space), command="ui") as ui:
        browser = ui.browse(ui.own_token)
        path = send(browser, "pay", [("May.csv", sheet)], each="row").url.path
        until(lambda: time.sleep(1) or "195 complete" in browser.get(path).text, 600)
        page = settled(browser, path)
        assert progress(page) == "195 complete, 5 impossible" and "Redo 5 failed rows" in page.text
        bad = browser.get(path, params={"status": "unsuccessful"}).text
        assert re.findall(r">Row (\d+)", bad) == [str(number + 2) for number in failing]
        assert browser.get(f"{path}/results?as=.csv").text.count("impossible") == 5


def test_nothing_is_started_without_the_key(space, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    task, token = write_pay(space), add_token(space, "ann")
    with Served(space, task, "-G", "groq://m") as served:
        browser = served.browse(token)
        refusals = [
            served.api(token).post("/runs", json={"tasklet": "pay", "inputs": {"who": "Bo"}}),
            send(browser, "pay", **{"input-who": "Bo"}),
            send(browser, "pay", [("May.csv", "who\nBo\n")], each="row"),
        ]
    for refusal in refusals:
        assert refusal.status_code == 400 and "set GROQ_API_KEY" in refusal.text
    assert (listed(space), [*data_folder("uploads").iterdir()]) == ({}, [])


def test_a_batch_keeps_its_rows_while_its_server_lacks_the_key(space, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    task, token = write_pay(space), add_token(space, "ann")
    space.write("bad-Bo", "")
    with Served(space, task, "--name", "shop") as served:
        browser = served.browse(token)
        path = send(browser, "pay", [("May.csv", "who\nBo\n")], each="row").url.path
        settled(browser, path)
    (space.folder / "bad-Bo").unlink()
    with Served(space, task, "--name", "shop", "-G", "groq://m") as served:
        browser = served.browse(token)
        browser.post(f"{path}/go-on", data=hidden(browser.get(path)) | {"redo": "failed"})
        until(lambda: "set GROQ_API_KEY" in browser.get(path).text)
        until(lambda: "1 remaining row" in browser.get(path).text)
    with Served(space, task, "--name", "shop") as served:
        browser = served.browse(token)
        browser.post(f"{path}/go-on", data=hidden(browser.get(path)))
        assert progress(settled(browser, path)) == "1 complete"
