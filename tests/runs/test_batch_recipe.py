"""The recipe that opens docs/batches.md, and `--expect` in a batch."""

import csv
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import openpyxl
import pytest

from tests.support.server import Loose, error

PAGE = Path(__file__).parents[2] / "docs" / "batches.md"
MESSAGES = [
    ("I was charged twice.", "billing"),
    ("The app crashes at login.", "technical"),
    ("Where is my parcel?", "shipping"),
    ("I want a refund for the late parcel.", "billing"),
]
HEADER = ["Ticket #", "Customer (name)", "Message", "Amount €", "Right topic"]


def write_tickets(path):
    """300 tickets, of which every fifteenth has a known answer, among rows that are no data."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append(["Support tickets, March"])
    sheet.append([])
    sheet.append(HEADER)
    for number in range(300):
        message, topic = MESSAGES[number % 4]
        known = f" {topic.title()}" if number % 15 == 0 else None
        sheet.append([f"T-{number:04}", f"Zoë {number}", message, number * 1.25 + 3, known])
        sheet.cell(sheet.max_row, 4).number_format = "#,##0.00"
        if number == 149:
            sheet.append(HEADER)
    sheet.append(["Total", None, None, sum(number * 1.25 + 3 for number in range(300))])
    sheet.append([])
    sheet.append(["Exported from the help desk on 1 April, for internal use only."])
    book.save(path)


def sort_ticket(request):
    """Answers from the request alone. It takes a refund for shipping, unless it is told."""
    message, topic = next(pair for pair in MESSAGES if pair[0] in request.text)
    if "refund" in message and "Refunds are billing" not in request.text:
        topic = "shipping"
    return Loose(json.dumps({"topic": topic, "urgent": "crash" in message}))


def test_the_recipe(space, server, monkeypatch):
    recipe = PAGE.read_text().split("\n## ")[1]
    [tasklet] = re.findall(r"```yaml\n(.*?)```", recipe, re.DOTALL)
    lines = re.findall(r"^graph-nerve (.*)", recipe, re.MULTILINE)
    trial, capped, rest, redo = (shlex.split(line) for line in lines)
    generator = server.generator()
    prices = {generator: {"input": 0, "output": 500}}  # Half a cent for a reply.
    monkeypatch.setenv("GRAPH_NERVE_CONFIG", str(space.write("../config.yml", {"prices": prices})))
    monkeypatch.setenv("NERVE_GENERATOR", generator)
    refused = {"T-0280", "T-0290"}

    def answer(request):
        if any(ticket in request.text for ticket in refused):
            return error(400, "Not now.")(request)
        return sort_ticket(request)

    server.script(*[answer] * 322)
    write_tickets(space.folder / "tickets.xlsx")
    space.write("sort.yml", tasklet)

    printed = space.cli(*trial)
    assert (printed.code, len(server.requests)) == (0, 20), printed.err
    assert "topic: 15 of 20 right (75%)" in printed.err
    assert "5 \u00d7 'shipping' for 'Billing'" in printed.err
    assert "the other 280 rows would cost about $1.40" in printed.err
    tried = openpyxl.load_workbook(space.folder / "sorted.xlsx").active
    checks = [row[-1] for row in tried.iter_rows(min_row=2) if row[-1].value]
    assert Counter((cell.value, cell.fill.fill_type) for cell in checks) == {
        ("right", None): 15,
        ("topic: 'shipping' for 'Billing'", "solid"): 5,
    }

    space.write("sort.yml", tasklet.replace("tickets.", "tickets. Refunds are billing."))
    printed = space.cli(*trial)
    assert "topic: 20 of 20 right (100%)" in printed.err
    assert "the last prompt had 15 of 20: 5 better, 0 worse" in printed.err

    printed = space.cli(*capped)
    assert (printed.code, "reached the cost limit of $1 " in printed.err) == (1, True)
    assert 200 <= len(server.requests) < 208
    printed = space.cli(*rest)
    assert (printed.code, "298 complete" in printed.err) == (3, True)
    refused.clear()
    assert (space.cli(*redo).code, len(server.requests)) == (0, 322)

    assert not any("Billing" in str(request.body) for request in server.requests)
    [sheet] = openpyxl.load_workbook(space.folder / "sorted.xlsx")
    header, *rows = sheet.values
    results = [dict(zip(header, row, strict=True)) for row in rows]
    assert Counter(row["status"] for row in results) == {"complete": 300, "skipped": 3}
    done = [row for row in results if row["status"] == "complete"]
    assert [row["Ticket #"] for row in done] == [f"T-{number:04}" for number in range(300)]
    assert [row["topic"] for row in done] == [topic for _, topic in MESSAGES] * 75
    assert Counter(row["check"] for row in done) == {"right": 20, None: 280}


@pytest.fixture
def batch(space, server):
    output = {"type": "object", "properties": {"topic": {"type": "string"}}}
    space.tasklet(prompt="Sort: $MESSAGE", using=[], output=output)
    server.script(*[sort_ticket] * 2)
    return "run", "task.yml", "-G", server.generator(), "--each", "rows.csv"


def test_known_answers_can_be_added_and_mended_without_paying_again(space, server, batch):
    space.write("rows.csv", f"Message\n{MESSAGES[0][0]}\n{MESSAGES[1][0]}\n")
    space.cli(*batch)
    for known, check in [("shipping", "topic: 'billing' for 'shipping'"), ("billing", "right")]:
        space.write("rows.csv", f"Message,Topic\n{MESSAGES[0][0]},{known}\n{MESSAGES[1][0]},\n")
        printed = space.cli(*batch, "--expect", "topic=topic")
        assert [row["check"] for row in csv.DictReader(printed.out.splitlines())] == [check, ""]
        assert (printed.code, len(server.requests), "warning" in printed.err) == (0, 2, False)


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("topik=Topic", "did you mean 'topic'"),
        ("topic=Known", "no column 'Known'"),
        ("topic=message", "the model would see"),
        ("topic=Topic", "no known answer"),
    ],
)
def test_a_wrong_expect_is_refused_before_any_request(space, server, batch, expect, said):
    space.write("rows.csv", "Message,Topic\nHello,\n")
    printed = space.cli(*batch, "--expect", expect)
    assert (printed.code, said in printed.err, server.requests) == (2, True, [])
