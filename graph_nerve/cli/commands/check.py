"""graph-nerve check"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli.printing import print_out


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tasklets", nargs="+", metavar="TASKLET", help="files, folders or names")
    parser.add_argument("--strict", action="store_true", help="count warnings as errors")


def main(arguments: Namespace) -> int:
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
