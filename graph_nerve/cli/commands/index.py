"""graph-nerve index"""

import sys
from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_out


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    flags.add_variables(parser)
    flags.add_setting(parser, "embedder")


def main(arguments: Namespace) -> int:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from graph_nerve.cli.terminal import PlainView
    from graph_nerve.core.run import RunSummary
    from graph_nerve.runs.authoring.index import build_indexes
    from graph_nerve.spec.load import load

    definition, view = load(flags.tasklet_of(arguments)), PlainView(RunSummary())
    columns, is_terminal = Progress.get_default_columns(), sys.stderr.isatty()
    bar = Progress(*columns, MofNCompleteColumn(), console=Console(stderr=True), transient=True)
    task, tenths = bar.add_task("Embedding", total=None), set()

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
