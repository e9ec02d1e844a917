"""The sandbox of each tasklet of a run: its own, inside that of whatever runs it."""

from graph_nerve.core.events import Notice
from graph_nerve.core.home import data_folder
from graph_nerve.graph.session import Session
from graph_nerve.spec.sandbox import SandboxSpec
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import paths_of
from graph_nerve.spec.workflow import Runnable, parts_of
from graph_nerve.tools.bubblewrap import require_support
from graph_nerve.tools.sandbox import Sandbox


def flag_sandbox(definition: Runnable, session: Session) -> Sandbox | None:
    """`--sandbox` is the user's, so nothing that the tasklet names widens it."""
    if not session.settings.sandbox:
        return None
    return _made(SandboxSpec(), (), definition, session)


def sandbox_for(definition: Runnable, session: Session, outer: Sandbox | None) -> Sandbox | None:
    if definition.sandbox is None:
        return outer
    allow_paths = definition.allow_paths if isinstance(definition, Tasklet) else ()
    own = _made(definition.sandbox, allow_paths, definition, session)
    if outer is None:
        return own
    both = own.inside(outer)
    is_narrowed = own.network > both.network or own.writable - both.writable
    if is_narrowed and session.resumable:
        text = f"{definition.name} asks for more than the sandbox around it allows, and gets less"
        session.emit(Notice(text=text))
    return both


def _made(
    spec: SandboxSpec, allow_paths: tuple[str, ...], definition: Runnable, session: Session
) -> Sandbox:
    """Its paths come from the variables that the run began with, which no model has set."""
    values, working = {**session.variables, **session.secrets}, session.working_folder
    named = session.named_paths(allow_paths, definition.folder)
    pictures = data_folder("files", session.run_id) if session.run_id else data_folder("pictures")
    sandbox = Sandbox.around(
        working,
        [*(part.folder for part in parts_of(definition)), pictures],
        network=spec.network,
        write=paths_of(spec.write, definition.folder, values),
        # An author could mean either folder, and to miss the one that was meant would do harm.
        hide=[
            p for base in (definition.folder, working) for p in paths_of(spec.hide, base, values)
        ],
        named=named,
        secrets=list(session.secrets),
    )
    require_support(sandbox)
    return sandbox
