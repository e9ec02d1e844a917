"""A new run that starts from a step of a stored one."""

from typing import Any, Unpack

from graph_nerve.core import events
from graph_nerve.core.changes import SetGoal
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import Run, through_step
from graph_nerve.runner.job import Job
from graph_nerve.runner.options import Options, revised_recipe
from graph_nerve.runner.start import new_run_id
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.lineage import checkpoint_after, inherit
from graph_nerve.store.runs import open_store


def fork(
    run: Run | str,
    /,
    *,
    step: int,
    prompt: str | None = None,
    run_id: str | None = None,
    **options: Unpack[Options],
) -> Run:
    """Keeps steps 1 to `step` of `run`, adds the instruction `prompt`, and goes on."""
    with open_store() as store:
        original = store.find(run)
        checkpoint = checkpoint_after(original, step) if step else None
        # Blanket approval was given for the original, not for what a fork might do.
        recipe = revised_recipe(original.recipe(), options | {"yes": bool(options.get("yes"))})
        recipe = recipe.model_copy(update={"queue": None})  # A fork runs here.
        if prompt and isinstance(recipe.tasklet, Workflow):
            raise UsageError("a workflow is forked between stages, which take no added instruction")
        with store.new(run_id or new_run_id()) as stored:
            job = Job(stored, recipe, options)
            history = through_step(original.events(), step)
            instruction = job.session.mask(f"\n\nNew instruction: {prompt}" if prompt else "")
            if checkpoint and isinstance(recipe.tasklet, Workflow):
                state = job.graph.get_state(checkpoint).values
                job.graph.update_state(job.config, state, as_node=[*recipe.tasklet.tasks][step - 1])
            elif checkpoint:
                state = _instructed(job.graph.get_state(checkpoint).values, instruction)
                job.graph.update_state(job.config, state, as_node="update_state")
                goal = state["goal"]
            else:
                goal = recipe.prompt + instruction
                recipe = recipe.model_copy(update={"prompt": goal})
                job.recipe = job.recipe.model_copy(update={"prompt": goal})
            if instruction:
                history.append(events.StateEdited(changes=[SetGoal(text=goal)], step=step))
            inherit(stored, original, step)
            stored.copy_files(original)
            stored.create(recipe, history)
            resumed = events.RunResumed(generator=job.generator_name, forked_from=original.id)
            return job.execute([resumed])


def _instructed(values: dict[str, Any], instruction: str) -> dict[str, Any]:
    """The instruction joins the task, which is never cut, and the last result, read last."""
    system, task, *history, last = values["messages"]
    task, last = (m.model_copy(update={"content": m.text + instruction}) for m in (task, last))
    return values | {
        "status": "running",
        "result": None,
        "progress": values["progress"] | {"repeats": 0, "invalid": 0},
        "prompt": values["prompt"] + instruction,
        "goal": values["goal"] + instruction,
        "messages": [system, task, *history, last],
    }
