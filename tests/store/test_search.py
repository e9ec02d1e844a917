"""Finding runs by their words and their outcome."""

import pytest

from graph_nerve.store.listing import Selection
from graph_nerve.store.runs import open_store
from tests.store.test_stored_formats import load
from tests.support import DONE, FIXTURES, write

BOTH = pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgres", marks=pytest.mark.live)], indirect=True
)


def find(**keys):
    with open_store() as store:
        selection = Selection(**keys)
        found = {listed.run.run_id for listed in selection.list_runs(store.database)}
        assert selection.add_up(store.database).count == len(found)
    return found


@BOTH
def test_words_match_in_any_case_and_are_never_patterns(space, database):
    """https://github.com/chatmail/core/issues/5052, and for a full-width percent sign,
    https://github.com/open-webui/open-webui/pull/29186
    """
    task = write(space, "t", replies=[DONE], system_prompt="$CITY $PIN", secrets=["PIN"])
    for run_id, city, prompt in [("one", "Öland", "Add 5% tax."), ("two", "Київ", "Use 47114711")]:
        given = "-D", f"CITY={city}", "-D", "PIN=47114711"
        assert space.cli("run", task, "--run-id", run_id, "-P", prompt, *given).code == 0
    for words, expected in {
        "öLAND": {"one"},
        "КИЇВ done": {"two"},
        "київ tax": set(),
        "\uff05": {"one"},
        "a_d": set(),
        "\\ '\0": set(),
        "TWO": {"two"},
        "4711": set(),
    }.items():
        assert find(words=words) == expected, words


@BOTH
def test_a_failed_gate_is_no_success(space, database):
    good = write(space, "good", replies=[DONE])
    space.cli("run", good, "--run-id", "good")
    space.cli("run", good, "--run-id", "gated", "--fail-if", "true")
    space.cli("run", write(space, "no", replies=[{"task_impossible": "No."}]), "--run-id", "no")
    assert find(outcome="unsuccessful") == {"gated", "no"}
    assert (find(outcome="complete"), find(outcome="gate failed")) == ({"good"}, {"gated"})


@pytest.mark.parametrize("name", ["004", pytest.param("004-postgres", marks=pytest.mark.live)])
def test_the_runs_of_an_earlier_format_are_found(space, request, name):
    loader = request.getfixturevalue("postgres").load if "postgres" in name else load
    loader(FIXTURES / f"talk-{name}.sql")
    assert (find(words="check me IN"), find(words="zebra")) == ({"talk"}, set())


def test_stored_words_gates_and_uploads_are_read(space):
    load(FIXTURES / "search-010.sql")
    assert find(words="ZOË") == {"alone"}
    assert find(outcome="gate failed") == find(words="paid bo") != set()
    with open_store() as store:
        [batch] = Selection(server="shop").find_batches(store.database)
        assert batch.upload().server == "shop"
    assert "2 complete" in space.cli("show", batch.id).out
