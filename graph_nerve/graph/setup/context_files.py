"""Reading context files such as `AGENTS.md`, from the repository's root to the working folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from graph_nerve.actions.files.access import access_path, open_file, read_whole, require_text
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.actions.workspace import Workspace
from graph_nerve.agent import Agent
from graph_nerve.core.outcome import Refusal
from graph_nerve.documents.encoding import declared, decode_with_note
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.paths import real_path


def read_context_files(agent: Agent) -> Iterator[tuple[str, str]]:
    """Yields a heading and a text for each name. Its files share that section, and so its room."""
    run, seen = agent.run, set[Path]()
    for name in agent.tasklet.context_files:
        working, texts = real_path(run.config.working_folder), dict[Path, str]()
        for folder in _folders_from_root(working):
            if not os.path.lexists(folder / name) or (path := real_path(folder, name)) in seen:
                continue
            try:
                texts[folder] = run.mask(_read(name, folder, agent.sandbox))
                seen.add(path)
            except Refusal as refusal:
                run.warn(f"the context file in {folder} is left out: {refusal}")
        if texts.keys() <= {working}:
            yield f"The working folder's {name} says", texts.get(working, "")
        else:
            parts = (f"[{folder / name}]\n{text}" for folder, text in texts.items() if text)
            yield f"The repository's {name} files say (a later one wins)", "\n\n".join(parts)


def _folders_from_root(working: Path) -> list[Path]:
    """Returns the folders from the nearest one with a `.git` down to `working`, or only that."""
    above, data = [working, *working.parents], real_path(data_folder())
    for depth, folder in enumerate(above):
        if folder == data:  # A worker's copy belongs to no repository around the data folder.
            break
        with suppress(OSError):
            # Anybody could make a /tmp/.git, so another user's doesn't count.
            is_ours = (folder / ".git").lstat().st_uid in (os.getuid(), working.stat().st_uid)
            return above[depth::-1] if is_ours else [working]
    return [working]


def _read(name: str, folder: Path, sandbox: Sandbox | None) -> str:
    """Reads it within its own folder, since a cloned repository could link it to any file."""
    sandbox = sandbox and replace(sandbox, folders=sandbox.folders | {folder})  # Even under /tmp.
    workspace = Workspace(folder, sandbox=sandbox)
    with access_path(name, workspace) as path:
        if not path.exists():
            return ""
        if workspace.is_unnamed_credential(name):
            raise Refusal(f"{name} may hold credentials.")
        with open_file(path) as file:
            data = read_whole(file, name)
    encoding = declared(data, name)
    if not encoding:
        require_text(data, name)
    text, note = decode_with_note(data, encoding)
    return f"{note}\n{text}".strip()
