"""The sandbox of each tasklet of a run: its own, inside that of whatever runs it."""

from graph_nerve.runtime.context import RunContext
from graph_nerve.spec.references import fill_paths
from graph_nerve.spec.sandbox import SandboxSpec
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable, parts_of
from graph_nerve.system.home import data_folder
from graph_nerve.tools.bubblewrap import require_support
from graph_nerve.tools.sandbox import Sandbox


def flag_sandbox(definition: Runnable, run: RunContext) -> Sandbox | None:
    """`--sandbox` is the user's, so nothing that the tasklet names widens it."""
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
    both = own.inside(outer)
    is_narrowed = own.network > both.network or own.writable - both.writable
    if is_narrowed and run.is_stored:
        text = f"{definition.name} asks for more than the sandbox around it allows, and gets less"
        run.warn(text)
    return both


def _make_sandbox(
    spec: SandboxSpec, allow_paths: tuple[str, ...], definition: Runnable, run: RunContext
) -> Sandbox:
    """Its paths come from the variables that the run began with, which no model has set."""
    values, working = run.variables, run.config.working_folder
    named = run.named_paths(allow_paths, definition.folder)
    pictures = data_folder("files", run.id) if run.id else data_folder("pictures")
    sandbox = Sandbox.around(
        working,
        [*(part.folder for part in parts_of(definition)), pictures],
        network=spec.network,
        write=fill_paths(spec.write, definition.folder, values),
        # An author could mean either folder, and to miss the one that was meant would do harm.
        hide=[
            p for base in (definition.folder, working) for p in fill_paths(spec.hide, base, values)
        ],
        named=named,
        secrets=list(values.secrets),
    )
    require_support(sandbox)
    return sandbox
