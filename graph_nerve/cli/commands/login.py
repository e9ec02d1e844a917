"""graph-nerve login"""

import os
import sys
from argparse import ArgumentParser, Namespace

from graph_nerve.cli.flags import nonempty
from graph_nerve.cli.printing import print_err, print_note, print_out
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the server's 'url', as the tasklet has it")
    parser.add_argument(
        "--no-browser", action="store_true", help="print an address to open on any machine"
    )
    parser.add_argument(
        "--scope",
        action="append",
        default=[],
        type=nonempty,
        metavar="SCOPE",
        help="ask for this, and not for what the server suggests (repeatable)",
    )
    for flag, value, summary in [
        ("--client-id", "ID", "a client that you have registered with the service"),
        ("--client-secret-env", "NAME", "the environment variable that holds that client's secret"),
        ("--issuer", "URL", "the authorization server (default: the one that the server names)"),
        ("--redirect-uri", "URL", "the redirect URI that the client is registered with"),
    ]:
        parser.add_argument(flag, type=nonempty, metavar=value, help=summary)
    summary = "accept an authorization server whose metadata names another issuer"
    parser.add_argument("--skip-issuer-check", action="store_true", help=summary)


def main(arguments: Namespace) -> int:
    from graph_nerve.actions.mcp.login import Login, log_in

    login = Login(
        arguments.url,
        " ".join(arguments.scope).split(),
        arguments.client_id,
        _read_secret(arguments),
        arguments.issuer,
        arguments.redirect_uri,
        arguments.skip_issuer_check,
    )
    is_remote = arguments.no_browser or not _has_browser()
    if not is_remote:
        print_note("if your browser is on another machine, press Ctrl-C and add --no-browser")
    scopes = log_in(login, _visit if is_remote else None)
    print_out(f"Logged in to {login.url}" + (f" with {', '.join(scopes)}" if scopes else ""))
    if refused := [scope for scope in login.scopes if scope not in scopes]:
        print_note(f"the server did not grant {', '.join(refused)}")
    return 0


def _read_secret(arguments: Namespace) -> str | None:
    if not (name := arguments.client_secret_env):
        return None
    if not arguments.client_id:
        raise UsageError("--client-secret-env needs --client-id")
    if not (secret := os.environ.get(name, "").strip()):  # The name may be the secret, by mistake.
        raise UsageError("--client-secret-env names no variable that is set: give a name, no '$'")
    return secret


def _has_browser() -> bool:
    import webbrowser

    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False


def _visit(address: str) -> str:
    print_err(
        f"Open this in a browser on any machine:\n\n{address}\n\n"
        "After you agree, it goes to a page that may not load. Paste that page's address here:"
    )
    while line := sys.stdin.readline():
        if line.strip():
            return line.strip()
    raise UsageError("no address was pasted: run this where you can type")
