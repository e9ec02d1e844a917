"""Asking a person to approve a call. It is a LangGraph interrupt, so any front end can answer."""

from pathlib import Path

from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from graph_nerve.actions.action import Action, Args, CallContext
from graph_nerve.actions.credential_risk import risk_of_values
from graph_nerve.actions.credentials import holds_credentials
from graph_nerve.agent import Agent
from graph_nerve.core.allow import split_plain_command
from graph_nerve.core.events import ApprovalAnswered, ApprovalRequested, HookFinished
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.text import as_text
from graph_nerve.machine.paths import real_path
from graph_nerve.spec.action import is_allowed, is_allowed_pipeline

_DENY_ALL = Verdict(
    approved=False, reason="No call that needs approval may run in this run.", by="--deny-all"
)


def get_approval(
    agent: Agent, action: Action, context: CallContext, guards: list[HookFinished]
) -> Verdict:
    """Asks for approval if the call needs it. Raises `Refusal` if the call can't be described."""
    run, call, args = agent.run, context.call, context.call["args"]
    if run.settings.yes:
        return Verdict(approved=True)
    risks = [f"a hook asks for approval. {guard.reason}".strip() for guard in guards if guard.asks]
    risk = "\n".join(filter(None, [_find_risk(agent, action, context), *risks]))
    if not (action.confirm or risk):
        return _answer_to_lapsed_question(agent, action) or Verdict(approved=True)
    if not risk and is_allowed_pipeline(as_text(args.get(action.main or "", "")), action.allow):
        return Verdict(approved=True)
    command = action.describe(args, context)
    if not action.previews_effect:
        others = {name: value for name, value in args.items() if name not in action.modes}
        command = _add_missing_arguments(command, others)
    if action.runs_command and not risk and is_allowed(command, agent.tasklet.allow):
        return Verdict(approved=True)
    command += "".join(f"\n({words})" for name, words in action.modes.items() if args.get(name))
    name, command = call["name"], run.mask(f"{command}\n{risk}" if risk else command)
    request = {"key": call["key"], "name": name, "command": command}
    if run.settings.deny_all:
        agent.scope.emit(ApprovalRequested, context.step, **request)
        agent.scope.emit(
            ApprovalAnswered, context.step, key=call["key"], name=name, **_DENY_ALL.model_dump()
        )
        return _DENY_ALL
    if verdict := run.verdicts.pop((call["key"], command), None):
        return verdict
    # The last two keys are those of LangChain's human-in-the-loop, which its front ends read.
    question = {
        **request,
        "runs_command": action.runs_command,
        "edits_in": None if risk else _folder_of_edit(action, context),
        **agent.scope.place(context.step),
        "action_requests": [{"name": name, "args": args, "description": command}],
        "review_configs": [
            {"action_name": name, "allowed_decisions": ["approve", "edit", "reject"]}
        ],
    }
    return Verdict.of(interrupt(question))


def _answer_to_lapsed_question(agent: Agent, action: Action) -> Verdict | None:
    """Returns the answer that a graph from `compile` is resumed with, though the risk has gone.

    Such a graph has no journal to hold a denial. `interrupt` raises if there is no answer.
    """
    if not agent.run.is_compiled or not action.risk:
        return None
    try:
        return Verdict.of(interrupt(None))
    except GraphInterrupt:
        return None


def _find_risk(agent: Agent, action: Action, context: CallContext) -> str | None:
    """Returns why the call needs approval, whatever `confirm` and `allow` say."""
    args, workspace = context.call["args"], context.workspace
    if action.risk:
        return action.risk(args, context)
    if action.runs_command:
        # Only a plain command can be covered by its first words. Any other is asked about anyway.
        words = split_plain_command(args.get(action.main or "", "")) or ()
        entries = (getattr(entry, "exact", str(entry)) for entry in agent.tasklet.allow)
        authors = {word for entry in entries for word in split_plain_command(entry) or ()}
        chosen = [word for word in words if word not in authors]
        return risk_of_values(chosen, [workspace.folder], workspace)
    if action.affects == "anything" and not (action.namespace or action.edits):
        # An MCP server or a LangChain tool: we can't tell where its relative paths start.
        return risk_of_values(args, [workspace.folder, *workspace.own, Path.cwd()], workspace)
    return None


def _folder_of_edit(action: Action, context: CallContext) -> str | None:
    """Returns the working folder, if the call only edits an ordinary file in it."""
    if not (name := context.call["args"].get(action.edits or "")):
        return None
    workspace = context.workspace
    folder, path = real_path(workspace.folder), workspace.path(name)
    is_special = any(
        # Git runs commands that are named in its folder.
        holds_credentials(spelling) or ".git" in map(str.lower, spelling.parts)
        for spelling in (path, workspace.folder / name)
    )
    return str(folder) if path.is_relative_to(folder) and not is_special else None


def _add_missing_arguments(shown: str, args: Args) -> str:
    """Adds any argument that the action's own preview leaves out."""
    for name, value in args.items():
        text = as_text(value)
        spellings = text, text.replace("'", "'\"'\"'"), as_text([value])[1:-1]
        if not any(spelling in shown for spelling in spellings):
            shown += f"\n{name}: {text}"
    return shown
