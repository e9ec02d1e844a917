"""A reply as Markdown. Names, paths and formulas that only look like markup stay as written."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markdown_it.token import Token
from rich.console import Console
from rich.markdown import Markdown
from rich.text import Text

from graph_nerve.core.text import make_printable

# The stars that may open and close emphasis. A letter outside ASCII counts as a word's edge,
# since some scripts put no spaces between words.
_OPENS = re.compile(r"""(?<![!#-&)+-Z\\-z|~])\*+(?![*/.])""")
_CLOSES = re.compile(r"""\*+(?![*\w/(\[]|\.\w)""", re.ASCII)


def _read_emphasis(state: StateInline, silent: bool) -> bool:
    """Only stars at a word's edge are markup, so `__init__.py` and `2*x*y` are left alone."""
    start = state.pos
    known = len(state.delimiters)
    if not emphasis.tokenize(state, silent):
        return False
    for mark in state.delimiters[known:]:
        mark.open &= bool(_OPENS.match(state.src, start))
        mark.close &= bool(_CLOSES.match(state.src, start))
    return True


# Rich would drop HTML and link definitions, an escape would drop the backslash of `\\host` or
# `\.`, and an entity could spell a character that steers the terminal.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["entity", "escape", "reference"])
_PARSER.inline.ruler.at("emphasis", _read_emphasis)


def render_markdown(text: str, console: Console, width: int | None = None) -> list[Text]:
    """Returns the rows. They aren't padded, as a narrower window would wrap the padding."""
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")  # Links show their address.
    markdown.parsed = _PARSER.parse(make_printable(text))
    lines = console.render_lines(
        markdown, console.options.update_width(width or console.width), pad=False
    )
    rows = [
        Text.assemble(*((segment.text, segment.style or "") for segment in line)) for line in lines
    ]
    for row in rows:
        row.rstrip()
    filled = [number for number, row in enumerate(rows) if row]
    return rows[filled[0] : filled[-1] + 1] if filled else []


def finished_blocks(text: str) -> str:
    """Returns the start of a reply that more text can't change: all but its last block or item."""
    lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)", text)  # Half a line may yet become anything.
    starts = [
        token.map[0]
        for token in _PARSER.parse("".join(lines))
        if token.map and _stands_alone(token)
    ]
    return "".join(lines[: max(starts, default=0)])


def _stands_alone(token: Token) -> bool:
    """A list whose items are all written as `1.` is numbered only as a whole."""
    is_item = token.type == "list_item_open" and token.level == 1 and token.info != "1"
    return is_item or not token.level
