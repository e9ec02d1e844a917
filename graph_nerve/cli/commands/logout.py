"""graph-nerve logout"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli.printing import print_note, print_out


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the address that you logged in to")


def main(arguments: Namespace) -> int:
    from graph_nerve.actions.mcp.login import log_out

    is_revoked = log_out(arguments.url)
    print_out(f"Logged out of {arguments.url}")
    if not is_revoked:
        print_note("the tokens are deleted here, but not revoked: do that in your account there")
    return 0
