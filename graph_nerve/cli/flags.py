"""Flags that several commands share."""

import re
from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import SETTINGS, flag_for, parse_duration

_DEFINITION = re.compile(r"([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_WITH_FLAGS = [name for name, setting in SETTINGS.items() if "help" in setting.metadata]


class StoreOnce(Action):
    """Stores a flag's value and refuses a second, where argparse would drop the first."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, flag: str | None = None
    ) -> None:
        setters = vars(namespace).setdefault("_setters", {})  # The flag that set each value.
        is_switch = self.nargs == 0  # Such as --force-format, which means --call-format xml.
        value = self.const if is_switch else values
        earlier = setters.get(self.dest)
        if flag and earlier:
            has_switch = is_switch or earlier.nargs == 0
            agrees = has_switch and value == getattr(namespace, self.dest)
            if not agrees:  # The values are not shown, as one may hold a secret.
                named = earlier if is_switch else self
                names = "/".join(named.option_strings)
                parser.error(f"{names} takes one value, but was given two: keep one")
        setters[self.dest] = self
        setattr(namespace, self.dest, value)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_run_id(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, or a unique prefix of it")


def add_run_ids(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="ids, or unique prefixes of them")


def add_filters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--status", action="append", default=[], metavar="S", help="only runs with this status"
    )
    parser.add_argument(
        "--tasklet", type=nonempty, metavar="NAME", help="only runs of this tasklet"
    )


def nonempty(text: str) -> str:
    """Rejects an empty argument, which usually comes from an unset shell variable."""
    if not text.strip():
        raise ValueError
    return text


def add_queue(parser: ArgumentParser) -> None:
    summary = "the queue (default: graph-nerve)"
    parser.add_argument(
        "--queue", default="graph-nerve", type=nonempty, metavar="NAME", help=summary
    )


def add_grace(parser: ArgumentParser) -> None:
    summary = "how long running actions may take after SIGTERM (default: 20s)"
    parser.add_argument("--grace", type=parse_duration, default=20, metavar="TIME", help=summary)


def add_each(parser: ArgumentParser) -> None:
    summary = (
        "one run for each row of a CSV, TSV, JSON Lines or xlsx file, or each file of a folder"
    )
    parser.add_argument("--each", type=Path, metavar="PATH", help=summary)
    parser.add_argument("--sheet", metavar="NAME", help="with --each: the workbook's sheet")
    summary = "with --each: the file's encoding, such as cp1252 (default: UTF-8)"
    parser.add_argument("--encoding", metavar="NAME", help=summary)
    summary = "with --each: run only the first N rows; with --expect, N with known answers"
    parser.add_argument("--limit", type=int, metavar="N", help=summary)
    add_expect(parser)
    summary = "with --each: do rows again: all, failed, or row numbers such as 3,7-9"
    parser.add_argument("--redo", metavar="ROWS", help=summary)
    summary = "with --each: also run the rows that look like no data, such as a total"
    parser.add_argument("--all-rows", action="store_true", default=None, help=summary)


def add_expect(parser: ArgumentParser) -> None:
    summary = "score a field of the result, or `result`, by the table's column of known answers"
    parser.add_argument("--expect", action="append", metavar="FIELD=COLUMN", help=summary)


def refuse_batch_flags(arguments: Namespace) -> None:
    for name in ("sheet", "encoding", "limit", "expect", "redo", "all_rows"):
        if getattr(arguments, name) is not None:
            raise UsageError(f"{flag_for(name)} is for a batch: add --each FILE")


def add_setting(parser: ArgumentParser, name: str) -> None:
    facts = SETTINGS[name].metadata
    kind: dict[str, Any]
    if facts["metavar"]:
        kind = {"metavar": facts["metavar"]}
    elif SETTINGS[name].default is False:
        kind = {"action": "store_true"}
    else:
        kind = {"action": BooleanOptionalAction}
    spellings = filter(None, [facts["short_flag"], flag_for(name)])
    parser.add_argument(*spellings, default=None, help=facts["help"], **kind)


def add_settings(parser: ArgumentParser) -> None:
    for name in _WITH_FLAGS:
        add_setting(parser, name)
    parser.add_argument(
        "--force-format",
        dest="call_format",
        nargs=0,
        const="xml",
        help="the same as --call-format xml",
    )


def add_options(parser: ArgumentParser, *, generator: bool = True) -> None:
    if generator:
        parser.add_argument("-G", "--generator", help="the model, such as ollama://qwen3")
    parser.add_argument("-J", "--judge", help="the model of `judge` actions and criteria")
    add_variables(parser)
    add_settings(parser)


def add_message(parser: ArgumentParser, summary: str) -> None:
    parser.add_argument("-P", "--prompt", help=f"{summary}; - reads it from stdin")
    add_attach(parser)


def add_attach(parser: ArgumentParser) -> None:
    summary = "a text file, picture or document to send with the message; - is stdin"
    parser.add_argument("--attach", action="append", default=[], metavar="FILE", help=summary)


def add_env_file(parser: ArgumentParser) -> None:
    summary = "a file of NAME=value lines, such as .env, to add to the environment"
    parser.add_argument("--env-file", action="append", default=[], metavar="FILE", help=summary)


def add_variables(parser: ArgumentParser) -> None:
    add_env_file(parser)
    parser.add_argument(
        "-D",
        "--define",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set a variable; when a stored run goes on, only secrets can be set",
    )


def add_outputs(parser: ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("--save-to", metavar="FILE", help="keep the state and request in this file")
    parser.add_argument("--record-to", metavar="FILE", help="write the events, as JSON Lines")


def add_tasklet(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="TASKLET", help="a file, a folder or a name")
    parser.add_argument(
        "-T", "--tasklet", "-W", "--workflow", metavar="TASKLET", help="the same, as a flag"
    )


def tasklet_of(arguments: Namespace, default: str | None = None) -> str:
    """Returns the tasklet's name. Also moves the `B=2` of `-D A=1 B=2` to the definitions."""
    definitions = [
        word for word in arguments.words if arguments.define and _DEFINITION.fullmatch(word)
    ]
    arguments.define += definitions
    names = [
        word for word in (*arguments.words, arguments.tasklet) if word and word not in definitions
    ]
    if len(names) > 1:
        raise UsageError(f"name one tasklet, not {' and '.join(names)}; quote a prompt after -P")
    name = names[0] if names else default
    if not name:
        raise UsageError("name a tasklet, as in `graph-nerve run demo`")
    return str(name)


def variables_of(arguments: Namespace) -> dict[str, str]:
    variables = {}
    for word in arguments.define:
        found = _DEFINITION.fullmatch(word)
        if not found:
            raise UsageError(f"-D {word.partition('=')[0]}: write it as -D NAME=VALUE")
        variables[found[1]] = found[2]
    return variables


def options_of(arguments: Namespace) -> dict[str, Any]:
    """Returns the flags of `add_options` as keywords for the public functions."""
    options = {name: getattr(arguments, name) for name in ("generator", "judge", *_WITH_FLAGS)}
    if "attach" in arguments:
        options["attach"] = arguments.attach
    return options | {"variables": variables_of(arguments)}
