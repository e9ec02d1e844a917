"""What `submit` and `worker` refuse before they reach a server."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from graph_nerve.documents.tables.rows import variable_rows
from tests.live.servers import free_port
from tests.support import action


@pytest.fixture(autouse=True)
def tasklet(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_DB", f"postgresql://u:hunter22@127.0.0.1:{free_port()}/runs")
    space.tasklet(action("tell", "echo $CITY $TOKEN"), secrets=["TOKEN"])


def refusal(space, *words):
    printed = space.cli("submit", "task.yml", *words)
    assert (printed.code, printed.out) == (2, "")
    return printed.err


@pytest.mark.parametrize("words", [["submit", "task.yml", "-D", "CITY=x"], ["worker"]])
@pytest.mark.parametrize(
    ("address", "cure"),
    [
        ("", "set GRAPH_NERVE_DB"),
        ("mysql://u:hunter22@127.0.0.1/runs", "write it like"),
        ("postgresql://u:x@hunter22@127.0.0.1/runs", "%40"),
        ("postgresql://u:hunter22/x@127.0.0.1/runs", "%2F"),
        (None, "start it"),
    ],
)
def test_a_store_that_cant_be_used_is_explained(space, monkeypatch, words, address, cure):
    if address is not None:
        monkeypatch.setenv("GRAPH_NERVE_DB", address)
    printed = space.cli(*words)
    assert printed.code == 3 and cure in printed.err and "hunter22" not in printed.err


def test_no_secret_is_sent(space, monkeypatch):
    assert "workers' environment" in refusal(space, "-D", "CITY=x", "-D", "token=t")
    monkeypatch.setenv("TOKEN", "s3cr3t-value")
    assert "CITY is or holds a secret" in refusal(space, "-D", "CITY=in s3cr3t-value")
    space.write("notes.txt", "it is s3cr3t-value")
    assert "notes.txt holds a secret" in refusal(space, "-D", "CITY=x")
    for text in ("the password is hunter22", "-----BEGIN OPENSSH PRIVATE KEY-----"):
        space.write("notes.txt", text)
        assert "notes.txt holds a secret" in refusal(space, "-D", "CITY=x")


def test_a_data_folder_among_the_tasklets_files_is_not_sent(space, monkeypatch):
    monkeypatch.setenv("GRAPH_NERVE_HOME", str(space.folder / "data"))
    space.write("data/logins/oauth.sqlite3", "tokens")
    assert "without data" in space.cli("submit", "task.yml", "-D", "CITY=x").err


def test_what_a_worker_will_not_find_is_pointed_out(space):
    space.write("shop.db", "")
    space.tasklet(action("list", "ls $PWD $DATABASE"), file="job/task.yml")
    said = space.cli("submit", "job", "-D", "DATABASE=shop.db").err
    assert "(1 file, " in said and "shop.db is not sent" in said and "on a worker $PWD" in said
    assert "--run-id" in refusal(space, "--run-id", "")


def test_a_folder_is_refused_if_it_is_large_or_leads_outside(space):
    large = space.write("data/large", bytes(20_000_001))
    assert "limit of 20 MB" in refusal(space, "-D", "CITY=x")
    large.rename(space.folder.parent / "large")
    large.symlink_to(space.folder.parent / "large")
    assert "link out of" in refusal(space, "-D", "CITY=x")


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("rows.jsonl", '[{"city": "Oslo"}]\n', "line 1 is not a JSON object"),
        ("rows.csv", "town\nOslo\n", "no row sets a variable"),
        ("rows.csv", "city,token\nOslo,hunter22\n", "rows.csv:2: TOKEN is or holds a secret"),
        ("rows.csv", "city,CITY\nOslo,Rome\n", "two columns set CITY"),
    ],
)
def test_a_file_with_no_good_row_queues_nothing(space, name, text, problem):
    assert problem in refusal(space, "--each", space.write(name, text).name)


def test_a_bad_row_is_named_and_the_others_go_on_to_the_database(space):
    space.write("rows.jsonl", '{"city": "Oslo"}\n[1]\n')
    printed = space.cli("submit", "task.yml", "--each", "rows.jsonl")
    assert "failed: rows.jsonl:2: line 2 is not a JSON object" in printed.err
    assert (printed.code, "GRAPH_NERVE_DB" in printed.err) == (3, True), printed.err


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text("ab é,;\"'\n$", min_size=1).map(lambda text: f"<{text}>"), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "\ufeff", "Trips\n\n"]),
)
def test_rows_come_back_as_they_were_written(space, cities, separator, above):
    cells = ['"{}"'.format(city.replace('"', '""')) for city in cities]
    lines = [f"Home City{separator}note", *(f"{cell}{separator}x" for cell in cells)]
    file = space.write("rows.csv", (above + "\r\n".join(lines)).encode())
    rows = variable_rows(file, ["HOME_CITY"], [])
    assert [row.variables for row in rows] == [{"HOME_CITY": city} for city in cities]
