"""graph-nerve schema"""

import json
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Adds nothing, since this command has no arguments."""


def main(arguments: Namespace) -> int:
    from graph_nerve.spec.editor_schema import editor_schema

    print(json.dumps(editor_schema(), indent=2))
    return 0
