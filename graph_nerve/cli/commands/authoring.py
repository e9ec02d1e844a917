"""The commands for writing a tasklet: new, check, import, schema, graph, index and doctor."""

import errno
import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_out
from graph_nerve.core.errors import UsageError
from graph_nerve.machine.paths import expand_user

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


def add_new_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a folder to make, or a .yml file")


def new_command(arguments: Namespace) -> int:
    import shlex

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


def add_check_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tasklets", nargs="+", metavar="TASKLET", help="files, folders or names")
    parser.add_argument("--strict", action="store_true", help="count warnings as errors")


def check_command(arguments: Namespace) -> int:
    from graph_nerve.runs.authoring.check import check

    failed = False
    for name in arguments.tasklets:
        found = check(name)
        levels = {"error": found.errors, "warning": found.warnings, "note": found.notes}
        for level, texts in levels.items():
            for text in dict.fromkeys(texts):
                print_out(f"{level}: {text}")
        if found.errors or (arguments.strict and found.warnings):
            failed = True
        else:
            print_out(f"{name}: ok")
    return 2 if failed else 0


def add_import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="FOLDER", help="the agent's folder, file or name")
    summary = "a new or empty folder for the tasklet"
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help=summary)


def import_command(arguments: Namespace) -> int:
    import shlex

    from graph_nerve.importer.folder import import_agent
    from graph_nerve.runs.authoring.check import check

    file, gaps = import_agent(arguments.source, expand_user(arguments.output))
    found = check(str(file))
    todo = [str(gap) for gap in gaps if gap.level == "todo"]
    todo += [f"todo: {text}" for text in dict.fromkeys(found.errors)]
    changed = [str(gap) for gap in gaps if gap.level == "changed"]
    for line in (*changed, *(f"warning: {text}" for text in dict.fromkeys(found.warnings)), *todo):
        print_out(line)
    ending = "See to each todo, then run" if todo else "Run"
    print_out(f"Wrote {file}. {ending} it with: graph-nerve run {shlex.quote(str(file))}")
    return 1 if todo else 0


def add_schema_arguments(parser: ArgumentParser) -> None:
    """Adds nothing, since this command has no arguments."""


def schema_command(arguments: Namespace) -> int:
    from graph_nerve.spec.editor_schema import editor_schema

    print(json.dumps(editor_schema(), indent=2))
    return 0


def add_graph_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tasklet", metavar="TASKLET", help="a file, a folder or a name")


def graph_command(arguments: Namespace) -> int:
    from graph_nerve.runs.start import compile

    print(compile(arguments.tasklet).get_graph(xray=True).draw_mermaid(), end="")
    return 0


def add_index_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    flags.add_variables(parser)
    flags.add_setting(parser, "embedder")


def index_command(arguments: Namespace) -> int:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from graph_nerve.cli.terminal import PlainView
    from graph_nerve.core.run import RunSummary
    from graph_nerve.runs.authoring.index import build_indexes
    from graph_nerve.spec.load import load

    definition = load(flags.tasklet_of(arguments))
    view = PlainView(RunSummary())
    columns = Progress.get_default_columns()
    is_terminal = sys.stderr.isatty()
    bar = Progress(*columns, MofNCompleteColumn(), console=Console(stderr=True), transient=True)
    task = bar.add_task("Embedding", total=None)
    tenths = set()  # A log gets one line for each tenth of the work.

    def progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        if is_terminal:
            bar.start()  # Only now, since a model download before this has its own bar.
        elif total and 10 * done // total not in tenths:
            tenths.add(10 * done // total)
            print(f"embedded {done:,} of {total:,} passages", file=sys.stderr)

    try:
        variables = flags.variables_of(arguments)
        reports = list(build_indexes(definition, variables, arguments.embedder, view, progress))
    finally:
        bar.live.stop()
    print_out("\n".join(reports))
    return 0


def add_doctor_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-G", "--generator", help="the model to check, in place of the default")
    flags.add_env_file(parser)


def doctor_command(arguments: Namespace) -> int:
    from graph_nerve.doctor.examine import examine

    failed = False
    for line in examine(arguments.generator, arguments.env_file):
        print_out(f"{line.verdict:<6}{line.subject:<12}{line.text}".replace("\n", "\n" + " " * 18))
        if line.verdict == "FAIL":
            failed = True
    return 3 if failed else 0
