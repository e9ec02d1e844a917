"""`eval` on the sheet of a batch, and how answers are compared with known ones."""

import pytest

from graph_nerve.core.run import RunSummary
from graph_nerve.documents.tables.cells import show_number
from graph_nerve.runs.known_answers import KnownAnswers
from tests.support import action

OUTPUT = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}


@pytest.fixture
def evaluate(space, server):
    space.tasklet(prompt="Sort: $TICKET", using=["task"], output=OUTPUT)
    server.script(*[{"task_complete": {"result": {"topic": "billing"}}}] * 9)
    return "eval", "rows.csv", "-T", "task.yml", "-G", server.generator()


def test_a_blank_known_answer_is_no_case(space, server, evaluate):
    """https://github.com/MeasureAuthoringTool/bonnie/pull/506: an empty cell counted as failed."""
    rows = "Refund;  BILLING ;x\nHello;;y\nCrash;technical;z\n"
    space.write("rows.csv", f"Tickets\n\nTicket;Right topic;Notes\n{rows}")
    printed = space.cli(*evaluate, "--expect", "topic=right topic", "--min-pass", "60%")
    assert (printed.code, len(server.requests)) == (1, 2)
    assert "FAIL row 6" in printed.out
    assert "topic: 1 of 2 right (50%)" in printed.out
    assert "1 × 'billing' for 'technical'" in printed.out  # noqa: RUF001
    assert not any("technical" in str(request.body) for request in server.requests)


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("topic", "write it as FIELD=COLUMN"),
        ("topik=Known", "did you mean 'topic'"),
        ("topic=Knwon", "no column 'Knwon'"),
        ("topic=Ticket", "the model would see"),
        ("topic=Empty", "no known answer"),
    ],
)
def test_a_wrong_expect_is_refused_before_any_request(space, server, evaluate, expect, said):
    space.write("rows.csv", "Ticket,Known,Empty\nRefund,billing,\n")
    printed = space.cli(*evaluate, "--expect", expect)
    assert (printed.code, said in printed.err, server.requests) == (2, True, [])


@pytest.mark.parametrize("flags", [[], ["--expect", "result=contains"]])
@pytest.mark.parametrize(("given", "expected"), [([], "<>"), (["-D", "NOTE=d"], "<d>")])
def test_a_blank_cell_is_as_in_a_batch(space, monkeypatch, flags, given, expected):
    monkeypatch.setenv("NOTE", "the operator's")
    space.tasklet(action("say", ["printf", "<%s>", "$NOTE"], complete_task=True))
    space.write("rows.csv", f"name,$NOTE,contains\na,x,<x>\nb,,{expected}\n")
    words = "eval", "rows.csv", "-T", "task.yml", "-G", space.script({"say": None})
    assert space.cli(*words, *flags, *given, "--min-pass", 1).code == 0


def is_right(answer, known, *others):
    answers = KnownAnswers(["result=A"])
    for other in others:
        answers.read({"A": other})
    run = RunSummary(status="complete", result=answer)
    return not answers.find_misses(answers.read({"A": known}), run)


@pytest.mark.parametrize(
    ("answer", "known"),
    [
        ("New  York.", " new\u00a0york"),
        ("cafe\u0301", "CAFÉ"),
        ("billing", "\uff42\uff49\uff4c\uff4c\uff49\uff4e\uff47"),  # Full-width letters.
        (12.5, "\uff11\uff12\uff0e\uff15\uff10"),
        (12.5, "12.50"),
        ("12.50", "12,5"),
        (1234.5, "$1,234.50"),
        (1234.5, "1.234,50 €"),
        (1234.5, "1 234,50"),
        (-1234.5, "($1,234.50)"),
        (0.125, "12.5%"),
        (12.5, "12.5%"),
        (0.1 + 0.2, "0.3"),
        (7, "07"),
        (12.499, show_number("12.499", "0.00", False)),
        ("2026-03-01", show_number("46082", "d mmm yyyy", False)),
        ("2026-03-01", "March 1st, 2026"),
        ("2026-03-01", "01.03.2026"),
        ("2026-03-01T00:00:00", "1-Mar-26"),
        ("2026-03-25", "3/25/26"),
        (True, "Yes"),
        ("true", "yes"),
        (False, "0"),
        (False, False),
        (None, "n/a"),
        (["b", "A"], "a; b"),
        ({"n": 1.0}, '{"n": 1}'),
    ],
)
def test_what_a_person_would_call_the_same(answer, known):
    assert is_right(answer, known)


@pytest.mark.parametrize(
    ("answer", "known"),
    [
        ("billing and more", "billing"),
        (12.5, "12.51"),
        (125, "12,5"),
        (5, "-5"),
        (102, "10²"),
        ("501", "00501"),
        ("€12", "$12"),
        ("12345678901234567891", "12345678901234567890"),
        ("2026-01-03", "2026-03-01"),
        ("2026-03-01 10:00", "2026-03-01 11:00"),
        (True, "no"),
        (False, "maybe"),
        (None, "0"),
        (["a"], "a, b"),
    ],
)
def test_what_a_person_would_call_different(answer, known):
    assert not is_right(answer, known)


def test_the_column_tells_whether_the_day_or_the_month_comes_first():
    assert is_right("2026-03-01", "3/1/2026", "3/25/2026")
    assert is_right("2026-01-03", "3/1/2026", "25/3/2026")
    assert not is_right("2026-01-03", "3/1/2026", "3/25/2026")
    assert not is_right("2026-01-03", "3/1/2026")
