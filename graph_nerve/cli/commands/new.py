"""graph-nerve new"""

import errno
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from graph_nerve.core.errors import UsageError

_TASKLET = """\
system_prompt: You answer questions about the files on this computer.

# -D FILE=... sets the variable; after || comes its default.
prompt: How many lines are in the file $FILE||/etc/hosts ?

# Built-in actions. `graph-nerve --generate-doc` lists them all.
using: [task]

# A reply in plain text is the result. Without this, the model must call task_complete.
ends_on: text

tool_box:
  - name: Files
    tools:
      - name: count_lines
        description: Counts the lines of a file. The payload is the file's path.
        example_payload: /path/to/file
        # Runs with no shell. The payload is added as the last word.
        tool: wc -l
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a folder to make, or a .yml file")


def main(arguments: Namespace) -> int:
    from graph_nerve.machine.outputs import resolve_output
    from graph_nerve.machine.writer import lock_file

    path = Path(arguments.name)
    file = path if path.suffix in (".yml", ".yaml") else path / "task.yml"
    try:
        with lock_file(resolve_output(file), make_folders=True) as place:
            if place.old or file.is_symlink():
                raise FileExistsError(errno.EEXIST, "File exists")
            place.replace(_TASKLET.encode())
    except OSError as error:
        raise UsageError(f"can't write {file} ({error.strerror}): choose another name") from None
    print(f"Wrote {file}. Run it with: graph-nerve run {shlex.quote(str(path))}")
    return 0
