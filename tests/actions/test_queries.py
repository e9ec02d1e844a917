"""Query actions, and the `index` command."""

import pytest

from graph_nerve.core.text import count_tokens
from tests.support import DONE, action


@pytest.fixture
def asker(space):
    for number in range(6):
        space.write(
            f"docs/{number}.txt", f"Owls {{query_str}} fact {number}. " + "owls hunt at night " * 25
        )
    templates = {
        "template": "FIRST {query_str} {other}\n{context_str}",
        "refine_template": "AGAIN {query_str} after {existing_answer}\n{context_msg}",
    }
    ask = action("ask", query={"top_k": 6} | templates)
    space.tasklet(ask, using=["task"], rag={"source_path": "docs", "data_path": "index"})


def test_a_query_takes_one_request_if_all_passages_fit(space, asker, embedder):
    played = space.play({"ask": "owls?"}, "an answer", DONE, embedder=embedder)
    question = played.requests[1].messages[0]["content"]
    assert question.startswith("FIRST owls? {other}\n[")
    assert question.count("Owls {query_str} fact") == 6
    assert (played.outputs[0], played.run.steps) == ("an answer", 2)


def test_a_query_refines_its_answer_over_several_requests_within_the_limit(space, asker, embedder):
    replies = {"ask": "owls?"}, "one", "two", DONE
    played = space.play(*replies, embedder=embedder, context_window=1200)
    first, second = (request.messages[0]["content"] for request in played.requests[1:3])
    assert second.startswith("AGAIN owls? after one\n")
    assert (first + second).count("fact") == 6
    assert max(map(count_tokens, (first, second))) < 900
    assert played.outputs[0] == "two"
    spent = [event.usage.total_tokens for event in played.of("model_replied")]
    assert played.run.usage.total_tokens == sum(spent)
    limit = spent[0] + spent[1] + 1  # Room for the first pack, but not for the second.
    limited = space.play(*replies, embedder=embedder, context_window=1200, max_tokens=limit)
    assert (limited.run.status, len(limited.requests)) == ("limit", 2)


def test_the_index_command_builds_before_a_run_and_search_names_its_sources(space, embedder):
    space.write("docs/leave.md", "Staff get thirty days of leave.")
    space.write("docs/broken.pdf", b"not a PDF")
    words = "ask_docs", "-D", "DOCS=docs", "-E", embedder
    first = space.cli("index", *words)
    assert "1 passages, 1 of them" in first.out
    assert "broken.pdf" in first.err
    assert "0 of them" in space.cli("index", *words).out
    printed = space.cli(*words, "-P", "Leave?", "-G", space.script({"search": "leave"}, DONE))
    assert "[leave.md]\n    Staff get thirty" in printed.err
    assert space.cli("index", "demo").code == 2
