"""Queueing runs for workers: new ones, and those that have stopped."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from graph_nerve.context.config import RunConfig
from graph_nerve.context.secrets import sort_variables
from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.core.secrets import Mask
from graph_nerve.models.generators import choose_generator
from graph_nerve.models.keys import secret_names
from graph_nerve.models.run_models import run_keys
from graph_nerve.runs.execution.attach import Attachable, Files, read_attachments, save_attachments
from graph_nerve.runs.execution.ending import refuse_secret_in_gate
from graph_nerve.runs.execution.execution import first_event
from graph_nerve.runs.execution.reopening import Reply, config_to_resume, reopen
from graph_nerve.runs.options import Options, new_config, revise_config
from graph_nerve.runs.queue.bundle import Bundle
from graph_nerve.runs.queue.follow import follow
from graph_nerve.runs.queue.temporal import open_queue, require_shared_store
from graph_nerve.spec.references import look_up, resolve_available
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.runs import Store, check_id, open_store
from graph_nerve.store.stored_run import StoredRun


def config_for_workers(tasklet: Runnable, prompt: str | None, options: Options) -> RunConfig:
    """Configures a run for workers. They read the secrets, so none is needed or accepted here."""
    variables = options.variables
    local = resolve_available(tasklet.secrets, {})
    keys = run_keys(tasklet, choose_generator(tasklet, options.generator), options.judge)
    _refuse_secrets(variables, sort_variables(tasklet, {**local, **variables}, keys).secrets)
    hidden = secret_names([*tasklet.secrets, *keys])
    wanted = {name for name, _ in tasklet.references() if name.lower() in hidden}
    for name, default in tasklet.references():  # It may be set only on the workers.
        is_unset = not default and name not in os.environ and look_up(name, variables) is None
        if is_unset and name not in tasklet.inputs and find_secrets(name, f"[secret {name}]"):
            wanted.add(name)
    stand_ins = {name: local.get(name) or f"[secret {name}]" for name in wanted}
    if any(name == "PWD" for name, _ in tasklet.references()):
        stand_ins["PWD"] = "."
    config = new_config(tasklet, prompt, replace(options, variables={**stand_ins, **variables}))
    return config.model_copy(update={"user_set": list(variables)})


def submit(
    configs: Mapping[str, RunConfig],
    attach: Sequence[Attachable],
    queue: str,
    notify: Callable[[str], object],
    read_own: Callable[[str, Mask], Files | None] = lambda run_id, mask: {},
) -> Iterator[str]:
    """Queues runs of one tasklet, and yields each id once its run is stored.

    `read_own` returns the attachments that a run has beside `attach`, or None to leave it out.
    """
    require_shared_store()
    first = next(iter(configs.values()))
    mask = first.mask({})
    refuse_secret_in_gate(first.settings, mask)
    bundle = Bundle(first, mask)
    shared = read_attachments(attach, mask)
    for text in (str(bundle), *_warn_of_local_paths(first)):
        notify(text)
    for run_id in configs:
        check_id(run_id)
    with open_store() as store, open_queue(queue, store.database) as call_worker:
        known = sum(_was_submitted(store, run_id, config) for run_id, config in configs.items())
        if known:
            notify(f"submitted before, so not queued again: {known} of {len(configs)}")
        for run_id, config in configs.items():
            own = read_own(run_id, mask)
            if own is None:
                continue
            files = shared | own
            sent = {"queue": queue, "submitted": time.time(), "attachments": list(files)}
            sent["history"] = [(role, mask(text)) for role, text in config.history]
            portable = bundle.make_portable(config).model_copy(update=sent)
            history = first_event(portable, portable.generator or ""), events.RunQueued(queue=queue)
            while not _was_submitted(store, run_id, config):
                stored = StoredRun(store.database, run_id)
                with suppress(RunIsHeld), store.database.hold(run_id):  # By another submit.
                    if not stored.exists():
                        stored.remove()
                        call_worker(run_id)
                        save_attachments(files, stored)
                        stored.create(portable, history, bundle.data)
            yield run_id


def carry_on_with_workers(stored: StoredRun, reply: Reply, options: Options) -> RunSummary:
    """Queues a submitted run again if need be, and follows it until it stops."""
    earlier = stored.config()
    _refuse_secrets(options.variables, earlier.sort_variables(options.variables).secrets)
    config = revise_config(earlier, options)
    if not config.generator or options.tools or options.pause_after is not None:
        raise UsageError("workers take no model object, tools or pause_after: fork the run")
    assert config.queue
    queued = events.RunQueued(run_id=stored.id, queue=config.queue)
    is_only_following = reply.is_empty and config == earlier and stored.database.is_held(stored.id)
    if not is_only_following:
        with stored.database.hold(stored.id):
            before = stored.summary()
            if before.status in FINAL and reply.is_empty:
                return before
            config = config_to_resume(config, stored, options, reply.text)
            reopen(stored, config, reply, options, config.mask(options.variables), queued)
    return follow(stored, options.listener, options.stop, from_start=False)


def _warn_of_local_paths(config: RunConfig) -> Iterator[str]:
    """Yields a note for each path that will mean something else on a worker."""
    folder = config.tasklet.folder
    if "PWD" in config.variables.keys() - config.user_set and not folder.samefile("."):
        yield "on a worker $PWD is its copy of the tasklet's folder, not the folder that you are in"
    for name in config.user_set:
        path = config.variables[name]
        if os.path.exists(path) and not os.path.exists(folder / path):  # noqa: PTH110
            yield f"{path} is not sent: on a worker, {name} starts in the tasklet's folder"


def _refuse_secrets(variables: Mapping[str, str], secrets: Mapping[str, str]) -> None:
    if names := variables.keys() & secrets.keys():
        raise UsageError(
            f"{min(names)} is or holds a secret, and those never travel: "
            "set it in the workers' environment"
        )


def _was_submitted(store: Store, run_id: str, config: RunConfig) -> bool:
    stored = StoredRun(store.database, run_id)
    if not stored.exists():
        return False

    def task(run_config: RunConfig) -> object:
        listed = (name for name, declared in run_config.tasklet.inputs.items() if declared.enum)
        variables = (*run_config.user_set, *run_config.caller_set, *listed)
        values = {name.lower(): look_up(name, run_config.variables) for name in variables}
        return run_config.tasklet.name, run_config.prompt, values, run_config.fail_if

    earlier = stored.config()
    if not earlier.queue or task(earlier) != task(config):
        raise UsageError(f"run {run_id} exists, with another task: rm it, or choose another id")
    return True
