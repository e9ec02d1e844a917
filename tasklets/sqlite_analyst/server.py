"""An MCP server that reads one SQLite database: server.py FOLDER DATABASE."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

MOST_ROWS = 200
server = MCPServer("sqlite")
read_only = server.tool(annotations=ToolAnnotations(read_only_hint=True))


@read_only
def list_tables() -> str:
    """Shows the tables and their columns."""
    return _rows("SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')")


@read_only
def query(sql: str) -> str:
    """Runs one SELECT statement."""
    return _rows(sql)


def _rows(sql: str) -> str:
    try:
        with closing(sqlite3.connect(f"{_database().as_uri()}?mode=ro", uri=True)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # ATTACH could write elsewhere.
            cursor = connection.execute(sql)
            header, rows = [one[0] for one in cursor.description or ()], cursor.fetchmany(MOST_ROWS)
            more = ["(more rows are left out)"] if cursor.fetchone() else []
    except sqlite3.Error as error:
        raise ToolError(str(error)) from None
    return "\n".join([*(" | ".join(map(str, row)) for row in (header, *rows)), *more])


def _database() -> Path:
    return Path(sys.argv[1], Path(sys.argv[2]).expanduser())


if __name__ == "__main__":
    if not _database().is_file():
        sys.exit(f"there is no database {_database()}")
    server.run()
