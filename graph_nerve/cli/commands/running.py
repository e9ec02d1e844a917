"""The commands that start a run or carry one on: run, chat, resume and fork."""

import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

import graph_nerve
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


def add_run_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    flags.add_message(parser, "the task, which overrides the tasklet's")
    flags.add_options(parser)
    flags.add_outputs(parser)
    summary = "choose the run's id; with --each, a separate batch whose rows' ids begin so"
    parser.add_argument("--run-id", metavar="ID", help=summary)
    flags.add_each(parser)
    summary = "with --each: how many rows run at once (default: 1, or 4 on the embedded model)"
    parser.add_argument("--concurrency", type=int, metavar="N", help=summary)
    summary = "with --each: the .csv, .xlsx or .jsonl file of results (default: CSV on stdout)"
    parser.add_argument("-o", "--output", metavar="FILE", help=summary)
    parser.add_argument("-R", "--robopages", nargs="?", const=True, help=SUPPRESS)
    parser.add_argument(
        "--generate-doc", action="store_true", help="describe the actions in Markdown, and exit"
    )


def run_command(arguments: Namespace) -> int:
    if arguments.robopages:
        raise UsageError("-R (Robopages) is not supported: use 'tool_box' or 'mcp' in the tasklet")
    if arguments.generate_doc:
        return _generate_doc(arguments)
    from graph_nerve.cli.watch import watch_run
    from graph_nerve.spec.load import load

    default = os.environ.get("NERVE_TASKLET")
    if arguments.each:
        from graph_nerve.cli.batch import run_batch

        return run_batch(flags.tasklet_of(arguments, default), arguments)
    if arguments.output or arguments.concurrency is not None:
        raise UsageError("-o and --concurrency are for a batch: add --each FILE")
    flags.refuse_batch_flags(arguments)

    def work(**hooks: Any) -> "RunSummary":
        tasklet = load(flags.tasklet_of(arguments, default))
        options = flags.options_of(arguments)
        prompt = read_prompt(arguments)
        read_stdin_variable(tasklet, arguments, options["variables"])
        prompt = _ask_for_gaps(tasklet, prompt, options["variables"])
        from graph_nerve.models.local.preload import preload

        preload(tasklet, arguments.generator, arguments.context_window)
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
    has_task = prompt or all(stage.prompt for stage in tasklets)
    return prompt if has_task else read_answer("What is the task? ")


def _generate_doc(arguments: Namespace) -> int:
    from graph_nerve.runs.authoring.manual import describe_actions

    name = flags.tasklet_of(arguments) if arguments.words or arguments.tasklet else None
    print_out(describe_actions(name, flags.variables_of(arguments)))
    return 0


def add_chat_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    parser.add_argument("-P", "--prompt", help="your first message")
    flags.add_attach(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--resume", metavar="RUN", help="reopen a stored run, and go on talking")
    summary = "reopen the chat that was last used in this folder"
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help=summary)
    which.add_argument("--run-id", metavar="ID", help="choose the run's id")
    flags.add_options(parser)


def chat_command(arguments: Namespace) -> int:
    from graph_nerve.cli.terminal import can_ask

    if not can_ask() or "-" in (arguments.prompt, *arguments.attach):
        raise UsageError("chat needs a terminal on stdin: in a script, use `run` and `resume -P`")
    from graph_nerve.cli.chat.loop import chat
    from graph_nerve.runs.conversation import find_latest_chat
    from graph_nerve.spec.load import load

    name = flags.tasklet_of(arguments, "assistant")
    if arguments.latest:
        is_named = name in (arguments.tasklet, *arguments.words)
        run_id = find_latest_chat(load(name).name if is_named else None)
        return chat(None, run_id, arguments.prompt, flags.options_of(arguments))
    if arguments.resume and name != "assistant":
        raise UsageError("a stored run keeps its tasklet: pass only --resume")
    tasklet = None if arguments.resume else load(name)
    options = flags.options_of(arguments)
    if tasklet:
        ask_for_variables(tasklet, options["variables"], own_prompt=False)
    return chat(tasklet, arguments.resume or arguments.run_id, arguments.prompt, options)


def add_resume_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    answer = parser.add_mutually_exclusive_group()
    for flag, approved in (("approve", True), ("deny", False)):
        summary = f"{flag} the call that the run is paused on"
        answer.add_argument(
            f"--{flag}", dest="approve", action="store_const", const=approved, help=summary
        )
    summary = "the call to approve or deny, if several wait (default: the first)"
    parser.add_argument("--call", metavar="KEY", help=summary)
    flags.add_message(parser, "the answer to its question, or else your next message")
    flags.add_options(parser)
    flags.add_outputs(parser)


def resume_command(arguments: Namespace) -> int:
    from graph_nerve.cli.watch import watch_run

    if arguments.run.startswith("batch-"):  # Else the view starts before the slow imports.
        from graph_nerve.cli.batch import resume_batch
        from graph_nerve.runs.batch.batch import Batch
        from graph_nerve.store.runs import open_store

        with open_store() as store:
            batch = Batch.find(store, arguments.run)
            if batch:
                return resume_batch(batch, arguments)
    options: dict[str, Any] = flags.options_of(arguments) | {
        "approve": arguments.approve,
        "call": arguments.call,
        "prompt": read_prompt(arguments),
    }
    if arguments.prompt:
        refuse_unread_input(arguments)
    return watch_run(
        arguments, lambda **hooks: graph_nerve.resume(arguments.run, **options, **hooks)
    )


def add_fork_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    parser.add_argument(
        "--step", type=int, required=True, metavar="N", help="the last step to keep"
    )
    flags.add_message(parser, "a message for the model to read next")
    parser.add_argument("--run-id", metavar="ID", help="choose the new run's id")
    flags.add_options(parser)
    flags.add_outputs(parser)


def fork_command(arguments: Namespace) -> int:
    from graph_nerve.cli.watch import watch_run

    where = {"step": arguments.step, "prompt": read_prompt(arguments), "run_id": arguments.run_id}
    if arguments.prompt:
        refuse_unread_input(arguments)
    options = flags.options_of(arguments) | where
    return watch_run(arguments, lambda **hooks: graph_nerve.fork(arguments.run, **options, **hooks))
