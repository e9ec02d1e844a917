"""graph-nerve report"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.core.errors import UsageError
from graph_nerve.machine.paths import expand_user


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="the page (default: RUN.html)")


def main(arguments: Namespace) -> int:
    from graph_nerve.machine.outputs import open_output, resolve_output
    from graph_nerve.report.page import render
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        stored = store.find(arguments.run)
        page = render(stored)
    path = expand_user(arguments.output or f"{stored.id}.html")
    try:
        with open_output(resolve_output(path)) as file:
            file.write(page.encode())
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
    print(path)
    return 0
