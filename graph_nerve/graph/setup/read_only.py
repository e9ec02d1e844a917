"""What `--read-only` leaves of an agent. It goes by what each action declares."""

from graph_nerve.actions.action import Action, Catalog
from graph_nerve.agent import Agent
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Notice
from graph_nerve.core.variables import Variables
from graph_nerve.spec.workflow import Runnable, parts_of

BRIEFING = {
    "This run is read-only": "Actions that could change something are not offered. "
    "If the task needs a change, say what you would change."
}


def check_guards(definition: Runnable) -> None:
    """Refuses a `before_call` that may not run, as every call would then be denied."""
    for part in parts_of(definition):
        if part.hooks and not all(hook.read_only for hook in part.hooks.before_call):
            cure = "if it changes nothing, give it 'read_only: true'"
            raise UsageError(f"--read-only can't run a before_call hook of {part.name}: {cure}")


def withhold_actions(agent: Agent, catalog: Catalog, variables: Variables) -> Catalog:
    """Withholds each action that could change something outside the run, or whose chain could."""
    name, evaluator = agent.tasklet.name, agent.tasklet.evaluator
    if evaluator and not evaluator.read_only:
        cure = "if it changes nothing, give it 'read_only: true'"
        raise UsageError(f"--read-only can't run the evaluator of {name}: {cure}")
    harmless = ("state",) if agent.run.memory_store_of(agent.tasklet) else ("state", "memory")

    def only_reads(action: Action) -> bool:
        is_harmless = action.read_only or action.affects in harmless
        return is_harmless and (not action.then or only_reads(catalog[action.then]))

    withheld = {name: action for name, action in catalog.items() if not only_reads(action)}
    missed = (action for action in withheld.values() if agent.has_variable_for(action, variables))
    if listed := ", ".join(action.name for action in missed if not action.hidden):
        text = f"--read-only withholds from {name}: {listed}"
        agent.run.emit(Notice(level="info", text=text))
    # They stay in the catalog for a workflow's command, and for a call made before the flag was.
    marks = {"is_withheld": True, "hidden": True, "prepare": None}
    return catalog | {name: action.model_copy(update=marks) for name, action in withheld.items()}
