"""The `eval` command, which scores a tasklet on a suite of cases."""

import json
import signal
from xml.etree import ElementTree

import pytest

from tests.support import DONE, action, until

CSV = "name,$WORD,file:in.txt,contains,actions\nyes,a,Alpha,alpha,read\nno,b,Beta,gamma,read\n"
ROWS = [
    {"name": "yes", "$WORD": "a", "files": {"in.txt": "Alpha"}, "expect": {"contains": ["alpha"]}},
    {"name": "no", "variables": {"WORD": 2}, "file:in.txt": "Beta", "contains": "gamma"},
]


@pytest.fixture
def script(space):
    space.tasklet(action("read", "cat $PWD/in.txt", complete_task=True), prompt="Say $WORD")
    return space.script({"read": None})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("cases.csv", CSV),
        (
            "cases.CSV",
            f"\ufeffMy cases\r\n\r\n{CSV.replace(',', ';').replace('name', 'Name')};;;;\r\n",
        ),
        ("cases.jsonl", "\n".join(map(json.dumps, ROWS))),
    ],
)
def test_cases_are_read_from_csv_and_json_lines(space, script, name, content):
    space.write(name, content.encode())
    printed = space.cli("eval", name, "-T", "task.yml", "-G", script, "--json", "--min-pass", "50%")
    assert [(t["case"], t["passed"]) for t in printed.json["trials"]] == [
        ("yes", True),
        ("no", False),
    ]
    assert (printed.code, printed.json["scores"][0]["interval"]) == (0, [0.0945, 0.9055])


def test_generators_are_compared_on_every_kind_of_expectation(space, script):
    space.write("check.sh", 'grep -q \'"result":"A1"\' && grep -q A1 in.txt')
    expectations = [{"matches": r"^A\d$"}, {"actions": ["read"]}, {"command": "sh ./check.sh"}]
    cases = [{"prompt": "Go", "files": {"in.txt": "A1"}, "expect": one} for one in expectations]
    cases.append({"prompt": "Go", "name": "<\x1b>", "expect": {"status": "impossible"}})
    space.write("suite.yml", {"tasklet": "task.yml", "cases": cases})
    good = space.script({"read": None}, {"task_impossible": "no file"})
    flags = "-G", good, "-G", space.script(DONE, file="bad.yml"), "--repeats", 2, "--concurrency", 4
    printed = space.cli("eval", "suite.yml", *flags, "--min-pass", 0.5, "--junit", "out.xml")
    assert printed.code == 1
    assert [line.split()[1:3] for line in printed.out.splitlines()[-2:]] == [
        ["8/8", "100%"],
        ["0/8", "0%"],
    ]
    failures = ElementTree.parse("out.xml").findall(".//failure")
    assert len(failures) == 8
    assert space.cli(*failures[0].text.split()[1:]).code == 0


def test_a_failed_chain_fails_its_case_and_a_check_command_leaks_no_secret(space):
    space.tasklet(action("send", "true", then="post"), action("post", "false"), secrets=["PIN"])
    row = {"actions": "send", "expect": {"command": ["sh", "-c", "echo hunter2; exit 1"]}}
    space.write("cases.jsonl", json.dumps(row))
    words = "-T", "task.yml", "-G", space.script({"send": None}, DONE), "-DPIN=hunter2", "--json"
    [trial] = space.cli("eval", "cases.jsonl", *words).json["trials"]
    assert trial["problems"] == [
        "no call of send succeeded",
        "the check exited with 1: [secret PIN]",
    ]


def test_an_interrupted_evaluation_resumes_without_repeating_finished_cases(space):
    hang = "sh -c 'echo $0 >> ran; test $0 = b -a ! -e go && sleep 60; true' $WORD"
    space.tasklet(action("work", hang, complete_task=True))
    space.write("cases.csv", "name,$WORD\none,a\ntwo,b\n")
    words = "eval", "cases.csv", "-T", "task.yml", "-G", space.script({"work": None})
    process = space.spawn(*words)
    until(lambda: (space.folder / "ran").exists() and "b" in space.read("ran"))
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=20)
    assert process.returncode == 130
    space.write("go", "")
    assert "2/2" in space.cli(*words).out
    assert space.read("ran").split() == ["a", "b", "b"]
    space.cli(*words)
    assert space.read("ran").split()[3:] == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,contians\na,b\n", "cases.csv:2: unknown key 'contians'"),
        ("prompt,matches\na,(\n", "no regular expression"),
        ("prompt,file:../x\na,b\n", "not inside the scratch folder"),
        ("name\nlacking\n", "lacking: no value for $WORD"),
        ("contains,contains\na,b\n", "two columns"),
        ("prompt,file:a,file:a/b\nx,y,z\n", "both a file and a folder"),
        ("name\n", "no cases"),
    ],
)
def test_a_wrong_suite_runs_nothing(space, script, content, message):
    space.write("cases.csv", content)
    printed = space.cli("eval", "cases.csv", "-T", "task.yml", "-G", script)
    assert (printed.code, message in printed.err) == (2, True), printed.err


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("prompt,Remarks", ["unknown key 'Remarks'", "$NAME"]),
        ("WORD,CITY", ["unknown keys 'WORD', 'CITY'", "$NAME"]),
        ("prompt,contians", ["did you mean 'contains'"]),
        ("prompt,status", ["cases.csv:2: 'status'", "199 more like it"]),
    ],
)
def test_a_mistake_in_every_row_is_reported_once(space, script, header, words):
    space.write("cases.csv", header + "\na,b" * 200)
    printed = space.cli("eval", "cases.csv", "-T", "task.yml", "-G", script)
    assert (printed.code, printed.err.count("cases.csv")) == (2, 1), printed.err
    assert all(word in printed.err for word in words), printed.err
