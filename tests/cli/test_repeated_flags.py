"""A flag that takes one value refuses a second, in every command."""

import argparse

import pytest

from graph_nerve.cli.main import COMMANDS, parser_for
from graph_nerve.core.errors import UsageError
from tests.support import DONE, listed


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_keeps_both_values_or_refuses_the_second(command):
    parser = parser_for(command)
    needed = ["x" for one in parser._actions if one.required and not one.option_strings]
    needed += ["--step", "1"] * (command == "fork")
    for flag in (one for one in parser._actions if one.option_strings and one.nargs != 0):
        words = [*needed, flag.option_strings[0], "1", f"{flag.option_strings[-1]}=0"]
        if isinstance(flag, argparse._AppendAction):
            assert len(getattr(parser.parse_intermixed_args(words), flag.dest)) == 2
        else:
            with pytest.raises(UsageError, match=f"{flag.option_strings[-1]} takes one value"):
                parser.parse_intermixed_args(words)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-T task.yml -W other.yml", "--workflow takes one value"),
        ("task.yml -T other.yml", "name one tasklet, not task.yml and other.yml"),
        ("run -T other.yml task.yml", "name one tasklet"),
        ("task.yml -Pone --prompt=two", "-P/--prompt takes one value"),
        ("task.yml --call-format json --force-format", "--call-format takes one value"),
        ("task.yml --force-format --call-format json", "--call-format takes one value"),
        ("eval suite.yml task.yml -T other.yml", "unrecognized arguments: task.yml"),
    ],
)
def test_a_second_value_runs_nothing(space, words, message):
    space.tasklet()
    space.tasklet(file="other.yml")
    printed = space.cli(*words.split(), "-G", space.script(DONE))
    assert (printed.code, message in printed.err, listed(space)) == (2, True, {}), printed.err


def test_a_switch_may_be_repeated(space):
    words = "x --json --json --force-format --force-format --call-format xml"
    arguments = parser_for("run").parse_intermixed_args(words.split())
    assert (arguments.words, arguments.json, arguments.call_format) == (["x"], True, "xml")
