"""The commands that let in what is on other machines: login, logout and trust."""

import os
import sys
from argparse import ArgumentParser, Namespace

from graph_nerve.cli.flags import nonempty
from graph_nerve.cli.printing import print_err, print_note, print_out
from graph_nerve.core.errors import UsageError


def add_login_arguments(parser: ArgumentParser) -> None:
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
        ("--client-metadata-url", "URL", "your Client ID Metadata Document, to use as the client"),
        ("--issuer", "URL", "the authorization server (default: the one that the server names)"),
        ("--redirect-uri", "URL", "the redirect URI that the client is registered with"),
    ]:
        parser.add_argument(flag, type=nonempty, metavar=value, help=summary)
    summary = "accept an authorization server whose metadata names another issuer"
    parser.add_argument("--skip-issuer-check", action="store_true", help=summary)


def login_command(arguments: Namespace) -> int:
    from graph_nerve.actions.mcp.login import Login, log_in

    login = Login(
        arguments.url,
        " ".join(arguments.scope).split(),
        arguments.client_id,
        _read_secret(arguments),
        arguments.issuer,
        arguments.redirect_uri,
        arguments.skip_issuer_check,
        arguments.client_metadata_url,
    )
    is_remote = arguments.no_browser or not _has_browser()
    if not is_remote:
        print_note("if your browser is on another machine, press Ctrl-C and add --no-browser")
    scopes = log_in(login, _visit if is_remote else None)
    print_out(f"Logged in to {login.url}" + (f" with {', '.join(scopes)}" if scopes else ""))
    refused = [scope for scope in login.scopes if scope not in scopes]
    if refused:
        print_note(f"the server did not grant {', '.join(refused)}")
    return 0


def _read_secret(arguments: Namespace) -> str | None:
    name = arguments.client_secret_env
    if not name:
        return None
    if not arguments.client_id:
        raise UsageError("--client-secret-env needs --client-id")
    secret = os.environ.get(name, "").strip()
    if not secret:  # The error leaves the name out, as it may be the secret itself, by mistake.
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


def add_logout_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="the address that you logged in to")


def logout_command(arguments: Namespace) -> int:
    from graph_nerve.actions.mcp.login import log_out

    is_revoked = log_out(arguments.url)
    print_out(f"Logged out of {arguments.url}")
    if not is_revoked:
        print_note("the tokens are deleted here, but not revoked: do that in your account there")
    return 0


def add_trust_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("package", metavar="ADDRESS", help="as the import or `run` has it")
    summary = "a commit or a tag, unless the address has @REVISION"
    parser.add_argument("revision", nargs="?", metavar="REVISION", help=summary)
    parser.add_argument("--revoke", action="store_true", help="take the trust back")


def trust_command(arguments: Namespace) -> int:
    from graph_nerve.spec import remote

    if not remote.is_remote(arguments.package):
        raise UsageError(f"{arguments.package} is local, so it needs no trust")
    source = arguments.package
    revision = arguments.revision
    if revision is None:
        if not remote.is_address(source):
            raise UsageError("name the commit or the tag to trust, after the address")
        source, revision, _ = remote.split_address(source)
    snapshot = remote.fetch(source, revision)
    if arguments.revoke:
        snapshot.trust_mark.unlink(missing_ok=True)
    else:
        snapshot.trust_mark.write_text(f"{snapshot.source} {snapshot.commit}\n")
    verdict = "No longer trusted" if arguments.revoke else "Trusted"
    print_out(f"{verdict}: {snapshot.source} at {snapshot.commit}")
    return 0
