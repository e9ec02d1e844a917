"""`$file://path` and `$https://url`: text or YAML that is read in when a file is loaded."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import decode_bytes
from graph_nerve.machine.paths import expand_user, read_start
from graph_nerve.spec import document
from graph_nerve.spec.document import MAX_BYTES, Items, Mapping, Place
from graph_nerve.spec.section import SPELLINGS, Findings, plain_key

_INCLUDE = re.compile(
    r"""\$\$ | \$((?:file|https?)://[^\s"'|]*[^\s"'|.,;:!?)]) (?:\|\|([^\s"']*))?""", re.VERBOSE
)
# Under these keys, an include that is the whole value is read as YAML.
_STRUCTURES = {
    "functions",
    "actions",
    "args",
    "using",
    "limits",
    "output",
    "mcp",
    "tasks",
    "rag",
    "imports",
}
_COMMANDS = {"tool", "command"}
# Variables are filled into these keys later, so each `$` in included text is escaped.
_TEMPLATES = {
    "prompt",
    "report",
    "env",
    "headers",
    "http",
    "http_headers",
    "url",
    "cwd",
    "define",
    "allow_paths",
    "allow_hosts",
    "skills",
    "sandbox",
    "settings",
    "source_path",
    *_COMMANDS,
}
_MAX_INCLUDES = 100


@dataclass
class Includer:
    """Reads in the files and addresses that a tasklet includes."""

    findings: Findings
    offline: bool
    _count: int = 0
    _bytes: int = 0

    def expand(self, value: Any, place: Place, key: str = "") -> Any:
        """Returns `value` with its includes read in. `key` decides how included text is treated."""
        if isinstance(value, Mapping):
            for name, item in value.items():
                inner = SPELLINGS.get(plain_key(name), plain_key(name))
                if inner in _COMMANDS and isinstance(item, str) and _has_include(item):
                    item = _split(item, value.places[name])
                if key in _TEMPLATES:  # All that is inside a template key is a template.
                    inner = key
                elif key == "args":  # An argument's name is the author's, and no key of ours.
                    inner = ""
                value[name] = self.expand(item, value.places[name], inner)
        elif isinstance(value, Items):
            key = "command" if key == "args" else key  # Only an MCP server's args are a list.
            value[:] = [self.expand(*pair, key) for pair in zip(value, value.places, strict=True)]
        elif isinstance(value, str) and _has_include(value):
            return self._expand_text(value, place, key)
        return value

    def _expand_text(self, text: str, place: Place, key: str) -> Any:
        whole = _INCLUDE.fullmatch(text.strip())
        is_yaml = whole and (key == "guidance" and whole[1].endswith((".yml", ".yaml")))
        if whole and (key in _STRUCTURES or is_yaml):
            name, content = self._read(whole, place)
            return self.expand(document.parse(content, name), Place(name), key)

        def replacement(found: re.Match[str]) -> str:
            if not found[1]:
                return found[0]
            content = self._read(found, place)[1].rstrip("\n")
            return content.replace("$", "$$") if key in _TEMPLATES else content

        return _INCLUDE.sub(replacement, text)

    def _read(self, found: re.Match[str], place: Place) -> tuple[str, str]:
        """Returns an include's name and its text, or its default if it can't be read."""
        name, default = found.groups()
        self._count += 1
        if self._count > _MAX_INCLUDES:
            raise TaskletError(f"{place}: more than 100 includes: does a file include itself?")
        try:
            if name.startswith("file://"):
                if "://" in place.file:
                    raise TaskletError(f"{place}: a remote file can't include a local one")
                path = Path(place.file).parent / expand_user(name.removeprefix("file://"))
                data = read_start(path, MAX_BYTES + 1)
                name = str(path)
            elif self.offline:
                self.findings.notes.append(f"{place}: {name} was not fetched, so not checked")
                return name, default or ""
            else:
                data = _fetch(name)
            self._bytes += len(data)
            if self._bytes > MAX_BYTES:
                raise TaskletError(f"{place}: the includes are larger than 1 MB: include less")
            return name, decode_bytes(data)
        except (OSError, UnicodeError) as error:
            if default is None or isinstance(error, UnicodeError):
                cure = "save it as UTF-8" if isinstance(error, UnicodeError) else "check the name"
                cause = getattr(error, "strerror", None) or error
                self.findings.errors.append(f"{place}: can't include {name} ({cause}): {cure}")
            return name, default or ""


def _has_include(text: str) -> bool:
    return any(found[1] for found in _INCLUDE.finditer(text))


def _split(command: str, place: Place) -> str | Items:
    """Splits a command into words before includes are read, so included text stays in one word."""
    with suppress(ValueError):  # Validation reports bad quoting later.
        words = Items(shlex.split(command))
        words.places = [place] * len(words)
        return words
    return command


def _fetch(url: str) -> bytes:
    import httpx2

    data = b""
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=30) as response:
            if not response.is_success:
                raise OSError(f"HTTP {response.status_code}")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_BYTES:
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise OSError(str(error)) from error
    return data
