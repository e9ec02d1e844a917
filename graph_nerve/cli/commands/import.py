"""graph-nerve import"""

import shlex
from argparse import ArgumentParser, Namespace

from graph_nerve.cli.printing import print_out
from graph_nerve.machine.paths import expand_user


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="FOLDER", help="the agent's folder, file or name")
    summary = "a new or empty folder for the tasklet"
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help=summary)


def main(arguments: Namespace) -> int:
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
