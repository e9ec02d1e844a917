"""Queueing runs for workers: new ones, and those that have stopped."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL, Run
from graph_nerve.models.keys import mask_for, secret_names, split_secrets
from graph_nerve.runner.bundle import Bundle
from graph_nerve.runner.follow import follow
from graph_nerve.runner.job import answer_to, first_event
from graph_nerve.runner.options import Options, given_variables, new_recipe, revised_recipe
from graph_nerve.runner.temporal import open_queue, require_shared_store
from graph_nerve.spec.variables import available
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.recipe import Recipe
from graph_nerve.store.runs import Store, check_id, open_store
from graph_nerve.store.stored_run import StoredRun


def recipe_for_workers(tasklet: Runnable, prompt: str | None, options: Options) -> Recipe:
    """Like `new_recipe`, but no secret need be known here, and none may be given."""
    given, local = given_variables(options), available(tasklet.secrets, {})
    _refuse_secrets(given, split_secrets(local | given, tasklet.secrets)[1])
    hidden = secret_names(tasklet.secrets)
    wanted = {name for name, _ in tasklet.references() if name.lower() in hidden}
    stand_ins = {name: local.get(name) or f"[secret {name}]" for name in wanted}
    if any(name == "PWD" for name, _ in tasklet.references()):
        stand_ins["PWD"] = "."
    recipe = new_recipe(tasklet, prompt, options | {"variables": stand_ins | given})
    return recipe.model_copy(update={"user_set": list(given)})


def submit(
    recipes: Mapping[str, Recipe], queue: str, notify: Callable[[str], object]
) -> Iterator[str]:
    """Queues each recipe of one tasklet under its id, and yields the id once that is certain."""
    require_shared_store()
    first = next(iter(recipes.values()))
    bundle = Bundle(first, mask_for(available(first.tasklet.secrets, {})))
    for text in (str(bundle), *_left_behind(first)):
        notify(text)
    for run_id in recipes:
        check_id(run_id)
    with open_store() as store, open_queue(queue, store.database) as call_worker:
        known = [run_id for run_id in recipes if _was_submitted(store, run_id, recipes[run_id])]
        if known:
            notify(f"submitted before, so not queued again: {len(known)} of {len(recipes)}")
        for run_id, recipe in recipes.items():
            sent = {"queue": queue, "submitted": time.time()}
            portable = bundle.portable(recipe).model_copy(update=sent)
            history = first_event(recipe, portable.generator or ""), events.RunQueued(queue=queue)
            while not _was_submitted(store, run_id, recipe):
                stored = StoredRun(store.database, run_id)
                with suppress(RunIsHeld), store.database.hold(run_id):  # By a twin, perhaps.
                    if not stored.exists():
                        stored.remove()
                        call_worker(run_id)
                        stored.create(portable, history, bundle.data)
            yield run_id


def requeue(stored: StoredRun, approve: bool | None, options: Options) -> Run:
    """`resume`, for a run that belongs to workers."""
    given, earlier = given_variables(options), stored.recipe()
    _refuse_secrets(given, split_secrets(given, earlier.secrets)[1])
    recipe = revised_recipe(earlier, options)
    if not recipe.generator or options.get("tools") or options.get("pause_after") is not None:
        raise UsageError("workers take no model object, tools or pause_after: fork the run")
    assert recipe.queue
    if approve is not None or recipe != earlier or not stored.database.is_held(stored.id):
        with stored.database.hold(stored.id):
            before = stored.summary()
            answer = answer_to(before, approve, options)
            if before.status in FINAL:
                return before
            queued = events.RunQueued(run_id=stored.id, queue=recipe.queue, answer=answer)
            with open_queue(recipe.queue, stored.database) as call_worker:
                call_worker(stored.id)
                with stored.database.transaction():
                    stored.reopen(recipe)
                    stored.add(queued)
    return follow(stored, options.get("on_event"), from_start=False)


def _left_behind(recipe: Recipe) -> Iterator[str]:
    """What means something else on a worker."""
    folder = recipe.tasklet.folder
    if "PWD" in recipe.variables.keys() - recipe.user_set and not folder.samefile("."):
        yield "on a worker $PWD is its copy of the tasklet's folder, not the folder that you are in"
    for name in recipe.user_set:
        path = recipe.variables[name]
        if os.path.exists(path) and not os.path.exists(folder / path):  # noqa: PTH110
            yield f"{path} is not sent: on a worker, {name} starts in the tasklet's folder"


def _refuse_secrets(given: Mapping[str, str], secrets: Mapping[str, str]) -> None:
    if names := given.keys() & secrets.keys():
        raise UsageError(
            f"{min(names)} is or holds a secret, and those never travel: "
            "set it in the workers' environment"
        )


def _was_submitted(store: Store, run_id: str, recipe: Recipe) -> bool:
    stored = StoredRun(store.database, run_id)
    if not stored.exists():
        return False

    def task(one: Recipe) -> object:
        return one.tasklet.name, one.prompt, {name: one.variables[name] for name in one.user_set}

    earlier = stored.recipe()
    if not earlier.queue or task(earlier) != task(recipe):
        raise UsageError(f"run {run_id} exists, with another task: rm it, or choose another id")
    return True
