"""The schema of what a tasklet draws on: packages, documents, an evaluator and MCP servers."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, FiniteFloat, PositiveInt

from graph_nerve.spec.action import Command, Environment, Name, Timeout
from graph_nerve.spec.references import Reference, fill, find_references
from graph_nerve.spec.section import Section, Texts


class Import(Section, frozen=True):
    """A package that a tasklet uses."""

    package: str
    """A folder, a shipped name, `git+URL`, `hf://OWNER/NAME` or `hf://spaces/OWNER/NAME`."""
    revision: str | None = None
    """A commit or a tag. A remote package must have one."""
    path: str = "."
    """The package's folder inside the repository."""
    settings: dict[str, str] = {}
    """Values for the package's settings."""


def _expand_name(entry: Any) -> Any:
    return {"package": entry} if isinstance(entry, str) else entry


ImportOrName = Annotated[Import, BeforeValidator(_expand_name, json_schema_input_type=Import | str)]


class Rag(Section, frozen=True):
    """The documents to index."""

    source_path: str
    """A file or folder, relative to the tasklet, or `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""
    data_path: str | None = None
    """The folder for the index, relative to the tasklet. Absent: one in the data folder."""
    chunk_size: PositiveInt = 1000
    """The most characters in a passage."""
    column: str | None = None
    """The column to index in CSV, Excel, JSON Lines and Parquet files. Absent: whole rows."""
    below: dict[str, FiniteFloat] = {}
    """Keep only the rows whose named columns are below these numbers."""
    limit: PositiveInt | None = None
    """Index at most this many distinct rows: the first that pass `below`."""
    embedder: str | None = None
    """The embedder, unless `-E` names one. Absent: all-MiniLM-L6-v2, embedded."""
    top_k: PositiveInt = 5
    """How many passages a search returns."""


class Evaluator(Section, frozen=True):
    """A program that sees the run after each action, and may complete it."""

    command: Command
    """Runs after each action. Only its exit code 42 completes the task; its output is feedback."""
    read_only: bool = False
    """It changes nothing, so `--read-only` may run it."""


def _transport(name: Any) -> Any:
    word = re.sub(r"[-_]", "", str(name).lower())
    return {"streamablehttp": "http", "local": "stdio"}.get(word, word)


def _fill_templates(templates: Any, values: Mapping[str, str]) -> Any:
    if isinstance(templates, dict):
        return {name: _fill_templates(text, values) for name, text in templates.items()}
    if isinstance(templates, tuple):
        return tuple(_fill_templates(text, values) for text in templates)
    return templates and fill(templates, values, braces=True)


class McpServer(Section, frozen=True):
    """An MCP server whose tools become actions."""

    type: Annotated[Literal["stdio", "http", "sse"], BeforeValidator(_transport)] | None = None
    """The transport. If absent, `command` uses stdio, and `url` tries HTTP and then SSE."""
    command: Command | None = None
    """Starts a server that speaks over stdio."""
    args: tuple[str, ...] = ()
    """More words for `command`."""
    cwd: str = ""
    """The folder that `command` starts in. Absent: the tasklet's."""
    env: Environment = {}
    """Environment variables for `command`, added to the tasklet's."""
    url: str | None = None
    """The address of an HTTP server. If it uses OAuth, run `graph-nerve login` with it."""
    headers: dict[str, str] = {}
    """HTTP headers for `url`."""
    tools: Texts | None = None
    """The tools to offer. Absent or `'*'`: all."""
    disabled_tools: Texts = ()
    """Tools to leave out. Also spelt `disabledTools` and `excludeTools`."""
    prefix: Name | None = None
    """Goes before the name of each tool, with `_` between unless it ends in `_` or `-`."""
    confirm: bool | tuple[str, ...] = False
    """Ask a person before each call, or before calls of the tools listed."""
    timeout: Timeout | None = None
    """The time limit of a call (default: the tasklet's) and of starting (default: 20 s)."""
    disabled: bool = False
    """Leave this server out."""
    enabled: bool = True
    """`false` leaves this server out, as `disabled` does."""

    @property
    def is_off(self) -> bool:
        return self.disabled or not self.enabled

    @property
    def has_credentials(self) -> bool:
        """Whether it sends an `Authorization` header of its own, which no login replaces."""
        has_password = re.match(r"\w+://[^/?#]*@", self.url or "")
        return bool(has_password) or "authorization" in map(str.lower, self.headers)

    def references(self) -> Iterator[Reference]:
        if self.is_off:
            return
        texts = *(self.command or ()), *self.args, *self.env.values(), *self.headers.values()
        for text in (*texts, self.cwd, self.url or ""):
            yield from find_references(text, braces=True)

    def fill_in(self, values: Mapping[str, str]) -> Self:
        names = "command", "args", "cwd", "env", "url", "headers"
        filled = {name: _fill_templates(getattr(self, name), values) for name in names}
        return self.model_copy(update=filled)
