"""An MCP server that reads one SQLite database: server.py FOLDER DATABASE."""

import json
import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

MOST_ROWS = 200
DATABASE = Path(sys.argv[1], Path(sys.argv[2]).expanduser())
_AMBIGUOUS = re.compile(r'[|\x00-\x1f]|\A(NULL|)\Z|\A["\s]|\s\Z')
server = MCPServer("sqlite")
read_only = server.tool(annotations=ToolAnnotations(read_only_hint=True))


@read_only
def list_tables() -> str:
    """Shows the tables and their columns."""
    with _run("SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')") as cursor:
        return "\n".join(definition for (definition,) in cursor)


@read_only
def query(sql: str) -> str:
    """Runs one SELECT statement."""
    with _run(sql) as cursor:
        header = [column[0] for column in cursor.description or ()]
        rows = cursor.fetchmany(MOST_ROWS)
        lines = [" | ".join(map(_show, row)) for row in (header, *rows)]
        if not rows:
            lines.append("(no rows)")
        elif cursor.fetchone():
            lines.append(
                f"(rows after the first {MOST_ROWS} are left out: aggregate, or use OFFSET)"
            )
    return "\n".join(lines)


def _show(value: object) -> str:
    """Quotes a text that could be taken for NULL, or for several cells or rows."""
    if value is None:
        return "NULL"
    if isinstance(value, str) and _AMBIGUOUS.search(value):
        return json.dumps(value, ensure_ascii=False)
    return str(value)


@contextmanager
def _run(sql: str) -> Iterator[sqlite3.Cursor]:
    try:
        with closing(sqlite3.connect(f"{DATABASE.as_uri()}?mode=ro", uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH could write elsewhere.
            connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            yield connection.execute(sql)
    except sqlite3.Error as error:
        raise ToolError(str(error)) from None


if __name__ == "__main__":
    if not DATABASE.is_file():
        sys.exit(f"there is no database {DATABASE}")
    try:
        if not list_tables():
            sys.exit(f"{DATABASE} has no tables: set DATABASE to the file that holds your data")
    except ToolError as error:
        sys.exit(f"can't read {DATABASE} ({error}): set DATABASE to an uncompressed SQLite file")
    server.run()
