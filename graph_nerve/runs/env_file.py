"""Adding a dotenv file to the environment, which only a command or its caller may decide."""

import io
import os
from pathlib import Path

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import decode_text
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.machine.home import config_file
from graph_nerve.machine.paths import expand_user, read_start


def load_env_file(path: str | Path | None = None) -> list[str]:
    """Adds a dotenv file's variables to `os.environ`, where runs find and mask the secrets.

    Args:
        path: The file. By default it is the `env_file` of the user's config file, if it has one.

    Returns:
        The names that it has set. A variable that was set already keeps its value.
    """
    if path is not None:
        return _load(path, f"--env-file {path}")
    if not (file := config_file()):
        return []
    from graph_nerve.spec.user_config import read_user_config

    path = read_user_config().env_file
    return _load(path, f"{path}, the env_file of {file}") if path else []


def _load(path: str | Path, subject: str) -> list[str]:
    from dotenv.parser import parse_stream

    try:
        data = read_start(expand_user(path), MAX_BYTES + 1)
        text = decode_text(data)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "save it as UTF-8 text"
        raise UsageError(f"can't read {subject}: {cause}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is larger than 1 MB: name the file that holds your keys")
    values = {}
    for line in parse_stream(io.StringIO(text)):
        if line.error or (line.key and (line.value is None or "=" in line.key)):
            blank = len(line.original.string) - len(line.original.string.lstrip("\n"))
            # The line isn't quoted, since it may hold a key.
            raise UsageError(f"{path}:{line.original.line + blank}: write this line as NAME=value")
        if line.key:
            values[line.key] = line.value or ""
    new = {key: value for key, value in values.items() if key not in os.environ}
    os.environ.update(new)
    return list(new)
