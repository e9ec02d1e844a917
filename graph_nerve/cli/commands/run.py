"""graph-nerve run"""

import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from graph_nerve.cli import flags
from graph_nerve.cli.inputs import (
    ask_for_variables,
    read_prompt,
    read_stdin_variable,
    refuse_unread_input,
)
from graph_nerve.cli.printing import print_out
from graph_nerve.core.errors import UsageError

if TYPE_CHECKING:
    from graph_nerve.core.run import RunSummary
    from graph_nerve.spec.workflow import Runnable


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    flags.add_message(parser, "the task, which overrides the tasklet's")
    flags.add_options(parser)
    flags.add_outputs(parser)
    summary = "choose the run's id; with --each, how the rows' ids begin"
    parser.add_argument("--run-id", metavar="ID", help=summary)
    flags.add_each(parser)
    summary = "with --each: how many rows run at once (default: 1)"
    parser.add_argument("--concurrency", type=int, metavar="N", help=summary)
    summary = "with --each: the .csv, .xlsx or .jsonl file of results (default: CSV on stdout)"
    parser.add_argument("-o", "--output", metavar="FILE", help=summary)
    parser.add_argument("-R", "--robopages", nargs="?", const=True, help=SUPPRESS)
    parser.add_argument(
        "--generate-doc", action="store_true", help="describe the actions in Markdown, and exit"
    )


def main(arguments: Namespace) -> int:
    if arguments.robopages:
        raise UsageError("-R (Robopages) is not supported: use 'tool_box' or 'mcp' in the tasklet")
    if arguments.generate_doc:
        return _generate_doc(arguments)
    from graph_nerve.cli.watch import watch_run
    from graph_nerve.spec.load import load

    default = os.environ.get("NERVE_TASKLET")
    if arguments.each:
        from graph_nerve.cli.batch import run_batch

        return run_batch(load(flags.tasklet_of(arguments, default)), arguments)
    if arguments.output or arguments.concurrency is not None:
        raise UsageError("-o and --concurrency are for a batch: add --each FILE")
    flags.refuse_batch_flags(arguments)

    def work(**hooks: Any) -> "RunSummary":
        tasklet = load(flags.tasklet_of(arguments, default))
        options = flags.options_of(arguments)
        prompt = read_prompt(arguments)
        read_stdin_variable(tasklet, arguments, options["variables"])
        prompt = _ask_for_gaps(tasklet, prompt, options["variables"])
        from graph_nerve.runs.start import run

        refuse_unread_input(arguments)  # After the slow imports, so that a writer has had time.
        return run(tasklet, prompt=prompt, run_id=arguments.run_id, **options, **hooks)

    return watch_run(arguments, work)


def _ask_for_gaps(tasklet: "Runnable", prompt: str | None, variables: dict[str, str]) -> str | None:
    from graph_nerve.cli.terminal import can_ask, read_answer

    if not can_ask():
        return prompt
    ask_for_variables(tasklet, variables, own_prompt=not prompt)
    tasklets = [tasklet] if tasklet.kind == "tasklet" else tasklet.children.values()
    has_task = prompt or all(one.prompt for one in tasklets)
    return prompt if has_task else read_answer("What is the task? ")


def _generate_doc(arguments: Namespace) -> int:
    from graph_nerve.runs.authoring.manual import describe_actions

    name = flags.tasklet_of(arguments) if arguments.words or arguments.tasklet else None
    print_out(describe_actions(name, flags.variables_of(arguments)))
    return 0
