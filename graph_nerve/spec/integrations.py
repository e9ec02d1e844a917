"""The schema of the programs that a tasklet talks to: its evaluator and its MCP servers."""

from collections.abc import Iterator

from graph_nerve.spec.action import Command, Environment, Timeout
from graph_nerve.spec.section import Section, Texts
from graph_nerve.spec.variables import Reference, references


class Evaluator(Section, frozen=True):
    command: Command
    """Runs after each action. Exit code 42 completes the task; other output is feedback."""


class McpServer(Section, frozen=True):
    command: Command | None = None
    """Starts a server that speaks over stdio, in the tasklet's folder."""
    args: tuple[str, ...] = ()
    """More words for `command`."""
    env: Environment = {}
    """Environment variables for `command`, added to the tasklet's."""
    url: str | None = None
    """The address of a streamable HTTP server."""
    headers: dict[str, str] = {}
    """HTTP headers for `url`."""
    tools: Texts | None = None
    """The tools to offer. Absent: all."""
    confirm: bool | tuple[str, ...] = False
    """Ask a person before each call, or before calls of the tools listed."""
    timeout: Timeout | None = None
    """The time limit of a call (default: the tasklet's) and of starting (default: 20 s)."""

    def references(self) -> Iterator[Reference]:
        texts = *(self.command or ()), *self.args, *self.env.values(), *self.headers.values()
        for text in (*texts, self.url or ""):
            yield from references(text)
