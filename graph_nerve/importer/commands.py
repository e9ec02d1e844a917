"""Converting a shell template into a command, in which every value stays a word of its own."""

import codecs
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from graph_nerve.importer.source import Source, Unconvertible
from graph_nerve.importer.templates import (
    CLOCK,
    Part,
    Tag,
    Variable,
    Variables,
    escape,
    runs_on,
    split_template,
)
from graph_nerve.spec.document import Place

_FILTERS = {
    "tojson": "import json, sys; print(json.dumps(sys.argv[1]))",
    "urlencode": "import sys, urllib.parse; print(urllib.parse.quote(sys.argv[1]))",
}
_ESCAPE = re.compile(r"""\\(?:[\\'"abfnrtv\n]|[0-3]?[0-7]{1,2}|x[\da-fA-F]{2}|u[\da-fA-F]{4})""")
_PLAIN_WORDS = re.compile(r"[\w @%+=:,./-]*")
_SHELL_ONLY = re.compile(
    r"\s*(\w+=|(cd|exit|export|eval|exec|command|type|set|source|umask|ulimit|\.)(\s|$))"
)
_TOKEN = re.compile(r"\\.|\$\(|(?<!\S)#|.", re.DOTALL)
_INTERPRETER = re.compile(
    r"\b((ba|z|da|s)?sh|eval|su|adb|python[\d.]*|node|perl|ruby|awk|sed|sqlite3|psql|mysql"
    r"|osascript)\b"
)
_AS_BASE64 = """\
picture=$(mktemp) && trap 'rm "$picture"' EXIT
(
{}
) > "$picture" && base64 < "$picture"
"""


@dataclass
class Command:
    """Converts the `tool` of one action."""

    source: Source
    variables: Variables
    arguments: Collection[str]
    _keys: dict[str, Any] = field(default_factory=dict)

    def convert(self, template: str, place: Place, *, is_picture: bool) -> dict[str, Any]:
        """Returns the action's `tool`, and `confirm` if a value may be read as code."""
        split = split_template(self.source, template.strip(), place)
        parts = [_decode(part) if isinstance(part, str) else part for part in split]
        text = "".join(part for part in parts if isinstance(part, str))
        self._require_convertible(parts, text)
        if not is_picture and self._needs_no_shell(parts, text):
            pieces = [part if isinstance(part, str) else self._value(part) for part in parts]
            return {"tool": "".join(pieces)}
        # An argument that the command doesn't place would be appended to it as a flag.
        values = [f"$ATTRIBUTES.{name}" for name in self.arguments]
        script = self._script(parts, text, values)
        if is_picture:
            script = _AS_BASE64.format(script)
        words = ["sh", "-c", escape(script)]
        if values:
            words += ["sh", *values]  # The first word after a script is its $0.
        return {"tool": words} | self._keys

    def _require_convertible(self, parts: list[Part], text: str) -> None:
        tags = [part for part in parts if isinstance(part, Tag)]
        for tag in tags:
            if not isinstance(tag, Variable) or tag.filter not in (None, *_FILTERS):
                raise Unconvertible(f"{tag.text} has no equivalent")
            if tag.name.lower() in ("payload", "attributes") and tag.name not in self.arguments:
                raise Unconvertible(f"a variable can't be named {tag.name}")
        found = re.search(r"<<|`|\$\(\(", text)
        if tags and found:
            raise Unconvertible(f"a value can't be quoted safely in a command that has {found[0]}")

    def _needs_no_shell(self, parts: list[Part], text: str) -> bool:
        if not _PLAIN_WORDS.fullmatch(text) or _SHELL_ONLY.match(text):
            return False
        placed = set()
        for part, following in zip_longest(parts, parts[1:]):
            if isinstance(part, Variable):
                if part.filter or part.name in CLOCK or runs_on(following):
                    return False
                placed.add(part.name)
        return placed.issuperset(self.arguments)

    def _value(self, variable: Tag) -> str:
        assert isinstance(variable, Variable)
        if variable.name in self.arguments:
            return f"$ATTRIBUTES.{variable.name}"
        written = self.variables.use(variable)
        default = self.variables.inputs.get(variable.name, {}).get("default", "")
        if re.search(r"[\s*?$]|^~", str(default)):
            text = f"no shell splits or expands {variable.name} now: see if its default needs that"
            self.source.todo(variable.place, text)
        return written

    def _script(self, parts: list[Part], text: str, values: list[str]) -> str:
        """Returns a script that reads each value as a parameter, and adds those to `values`."""
        script = ""
        for part in parts:
            if not isinstance(part, Variable):
                script += str(part)
                continue
            if part.name in CLOCK and part.name not in self.arguments:
                read = f"$(date {CLOCK[part.name]})"
            else:
                value = self._value(part)
                if value not in values:
                    values.append(value)
                number = values.index(value) + 1
                read = f"${{{number}}}"
            if part.filter:
                read = f'$(python3 -c {shlex.quote(_FILTERS[part.filter])} "{read}")'
            quote = _open_quote(script)
            # The value must end up inside double quotes, whichever quote is open.
            script += {"": f'"{read}"', '"': read, "'": f"'\"{read}\"'"}[quote]
            if quote and part.name in self.arguments and _INTERPRETER.search(text):
                self._keys["confirm"] = True
                self.source.todo(
                    part.place,
                    f"{part.text} is inside quotes, where a program may run it as code, so each "
                    "call asks first: pass it as a word of its own, and remove 'confirm'",
                )
        return script


def _decode(text: str) -> str:
    text = _ESCAPE.sub(lambda found: codecs.decode(found[0], "unicode_escape"), text)
    if re.search("[\0\ud800-\udfff]", text):
        raise Unconvertible("one of its escapes gives no character that a command can hold")
    return text


def _open_quote(script: str) -> str:
    """Returns the quote mark that is open at the end of `script`, or an empty text."""
    opened = [""]
    position = 0
    while found := _TOKEN.match(script, position):
        token = found[0]
        position = found.end()
        inner = opened[-1]
        if inner == "'":  # A backslash escapes nothing here.
            position = found.start() + 1
            if token == "'":
                opened.pop()
        elif (inner, token) in (('"', '"'), ("(", ")")):
            opened.pop()
        elif token == "$(" or (inner != '"' and token in ("'", '"', "(")):
            opened.append(token[-1])
        elif token == "#" and inner != '"':
            position = f"{script}\n".index("\n", position)
    return opened[-1].strip("(")
