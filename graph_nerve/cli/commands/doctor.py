"""graph-nerve doctor"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_out


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-G", "--generator", help="the model to check, in place of the default")
    flags.add_env_file(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.doctor.examine import examine

    failed = False
    for line in examine(arguments.generator, arguments.env_file):
        print_out(f"{line.verdict:<6}{line.subject:<12}{line.text}".replace("\n", "\n" + " " * 18))
        failed |= line.verdict == "FAIL"
    return 3 if failed else 0
