"""How a chat shows a reply: what is markup, what stays as written, and when a block is finished."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from graph_nerve.cli.chat.markdown import finished_blocks, render_markdown


def shown(text):
    return "\n".join(row.plain for row in render_markdown(text, Console(width=200)))


@pytest.mark.parametrize(
    "text",
    [
        "Edit __init__.py and __main__.py, not _private_ or snake_case_name.",
        "Match src/**/*.py and **/*.js, or *.txt and test_*.",
        "2*x*y + 2**10 - 3**4, or (a+b)*(c+d)*e, or 2 * 3 * 4",
        "f(*args, **kwargs) takes char *a, *b",
        r"\\host\share\_x matches .*\.py$ and .*foo.*",
        "[1]: http://example.test/a",
    ],
)
def test_what_only_looks_like_markup_stays_as_written(text):
    assert shown(text) == text


def test_markup_is_still_markup():
    text = "**Note:** *this* (**a b**), ***c***. **`d`** **__init__.py** 这是**重点**内容"
    assert shown(text) == "Note: this (a b), c. d __init__.py 这是重点内容"


PIECES = [
    "a",
    "b c",
    "\n",
    "\n\n",
    "\r\n",
    "- ",
    "1. ",
    "2",
    "# ",
    "```",
    "    ",
    "> ",
    "|a|",
    "|-|",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14))
def test_a_reply_that_is_printed_block_by_block_has_the_words_of_the_whole(pieces):
    printed, rest = [], ""
    for piece in pieces:
        finished = finished_blocks(rest := rest + piece)
        printed, rest = [*printed, shown(finished)], rest.removeprefix(finished)
    parts, whole = " ".join([*printed, shown(rest)]), shown("".join(pieces))
    assert re.findall("[a-z]+", parts) == re.findall("[a-z]+", whole)


def test_a_list_is_finished_item_by_item():
    assert finished_blocks("Do:\n1. a\n   - b\n2. c\n   - d\n3") == "Do:\n1. a\n   - b\n"
    assert finished_blocks("1. a\n1. b\n") == finished_blocks("```\na\n\nb\n") == ""
