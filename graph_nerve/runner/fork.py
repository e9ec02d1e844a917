"""A new run that starts from a step of a stored one."""

from typing import Any

from graph_nerve.core import events
from graph_nerve.core.changes import SetGoal
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary, events_through_step
from graph_nerve.runner.execution import Execution
from graph_nerve.runner.options import Options, revise_config
from graph_nerve.runner.result import Run
from graph_nerve.runner.start import new_run_id
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.forks import checkpoint_after, copy_checkpoints
from graph_nerve.store.runs import open_store


def fork(
    run: RunSummary | str,
    /,
    *,
    step: int,
    prompt: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> Run:
    """Starts a new run from a step of a stored one, which stays as it is.

    Args:
        run: A `Run`, its id, or a unique prefix of its id.
        step: The last step to keep. With 0, the new run starts from the beginning.
        prompt: An instruction to add.
        run_id: The new run's id. By default one is generated.
        **options: As for `run`.
    """
    with open_store() as store:
        original = store.find(run)
        checkpoint = checkpoint_after(original, step) if step else None
        # `yes` is not inherited: it approved the original's calls, not the fork's.
        given = Options.of(options | {"yes": bool(options.get("yes"))})
        config = revise_config(original.config(), given)
        config = config.model_copy(update={"queue": None})  # A fork runs in this process.
        if prompt and isinstance(config.tasklet, Workflow):
            raise UsageError("a workflow is forked between stages, which take no added instruction")
        with store.reserve(run_id or new_run_id()) as stored:
            execution = Execution(stored, config, given)
            history = events_through_step(original.events(), step)
            instruction = execution.run.mask(f"\n\nNew instruction: {prompt}" if prompt else "")
            if checkpoint and isinstance(config.tasklet, Workflow):
                state = execution.graph.get_state(checkpoint).values
                execution.graph.update_state(
                    execution.thread, state, as_node=[*config.tasklet.tasks][step - 1]
                )
            elif checkpoint:
                state = _add_instruction(execution.graph.get_state(checkpoint).values, instruction)
                execution.graph.update_state(execution.thread, state, as_node="update_state")
                goal = state["goal"]
            else:
                goal = config.prompt + instruction
                config = config.model_copy(update={"prompt": goal})
                execution.run.config = execution.run.config.model_copy(update={"prompt": goal})
            if instruction:
                history.append(events.StateEdited(changes=[SetGoal(text=goal)], step=step))
            copy_checkpoints(stored, original, step)
            stored.copy_files(original)
            stored.create(config, history)
            resumed = events.RunResumed(generator=execution.generator_name, forked_from=original.id)
            return Run.of(execution.execute([resumed]))


def _add_instruction(values: dict[str, Any], instruction: str) -> dict[str, Any]:
    """Appends the instruction to the task, which is never cut, and to the latest message."""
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
