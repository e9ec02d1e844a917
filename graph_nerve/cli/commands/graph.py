"""graph-nerve graph"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tasklet", metavar="TASKLET", help="a file, a folder or a name")


def main(arguments: Namespace) -> int:
    from graph_nerve.runs.start import compile

    print(compile(arguments.tasklet).get_graph(xray=True).draw_mermaid(), end="")
    return 0
