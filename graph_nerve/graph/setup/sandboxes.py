"""Building each tasklet's sandbox, which never allows more than its parent's does."""

from graph_nerve.actions.sandbox.bubblewrap import require_support
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.context.run import RunContext
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.outputs import distrust_new_links
from graph_nerve.spec.definition import SandboxSpec
from graph_nerve.spec.references import fill_paths
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable, parts_of


def sandbox_from_flag(definition: Runnable, run: RunContext) -> Sandbox | None:
    """Returns the sandbox that `--sandbox` asks for. The tasklet's keys can't widen it."""
    if not run.settings.sandbox:
        return None
    return _make_sandbox(SandboxSpec(), (), definition, run)


def sandbox_for(definition: Runnable, run: RunContext, outer: Sandbox | None) -> Sandbox | None:
    if definition.sandbox is None:
        return outer
    allow_paths = definition.allow_paths if isinstance(definition, Tasklet) else ()
    own = _make_sandbox(definition.sandbox, allow_paths, definition, run)
    if outer is None:
        return own
    both = own.restrict_to(outer)
    is_narrowed = own.network > both.network or own.writable - both.writable
    if is_narrowed:
        text = f"{definition.name} asks for more than the sandbox around it allows, and gets less"
        run.warn(text)
    return both


def _make_sandbox(
    spec: SandboxSpec, allow_paths: tuple[str, ...], definition: Runnable, run: RunContext
) -> Sandbox:
    """Builds a sandbox. Its paths use only the run's first variables, which no model has set."""
    values, working = run.variables, run.config.working_folder
    named = run.named_paths(allow_paths, definition.folder)
    pictures = data_folder("files", run.id) if run.id else data_folder("pictures")
    parts = list(parts_of(definition))
    skills = (
        path for part in parts if isinstance(part, Tasklet) for path in run.skill_folders(part)
    )
    sandbox = Sandbox.build(
        working,
        [*(part.folder for part in parts), *skills, pictures],
        network=spec.network,
        write=fill_paths(spec.write, definition.folder, values),
        # A relative path could mean either folder, so hide both: a miss would expose it.
        hide=[
            p for base in (definition.folder, working) for p in fill_paths(spec.hide, base, values)
        ],
        named=named,
        secrets=list(values.secrets),
    )
    require_support(sandbox)
    distrust_new_links(sandbox.writable)
    return sandbox
