"""What the system prompt says of an agent's surroundings: machine, skills and context files."""

import platform
from collections.abc import Mapping
from pathlib import Path

from graph_nerve.actions.builtin.shell import find_shell
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.agent import Agent
from graph_nerve.graph.setup.context_files import read_context_files
from graph_nerve.machine.paths import real_path
from graph_nerve.spec.skills import Skill


def write_briefing(agent: Agent, skills: Mapping[str, Skill]) -> dict[str, str]:
    """Returns sections of the system prompt, by heading."""
    tasklet, run, sections = agent.tasklet, agent.run, {}
    if skills:
        heading = "Skills. If one fits the task, read it with read_skill first"
        sections[heading] = "\n".join(
            f"- {skill.name}: {skill.description}" for skill in skills.values()
        )
    if any(box.uses(space) for box in tasklet.toolboxes for space in ("shell", "filesystem")):
        system = platform.system().replace("Darwin", "macOS")
        sections["This machine"] = (
            f"The system is {system}, the shell is {find_shell()}, "
            f"and the working folder is {run.config.working_folder}"
        )
    if agent.sandbox and (
        "This machine" in sections or any(box.has_actions for box in tasklet.toolboxes)
    ):
        sections["You work in a sandbox"] = _describe_sandbox(agent.sandbox, agent)
    return sections | dict(read_context_files(agent))


def _describe_sandbox(sandbox: Sandbox, agent: Agent) -> str:
    working = real_path(agent.run.config.working_folder)
    names = sorted(
        "the working folder" if path == working else str(path) for path in sandbox.writable
    )
    facts = [f"You can write only in {', '.join(names)}." if names else "You can't write files."]
    if sandbox.access(real_path(Path("/tmp"))) == "scratch":
        facts.append("/tmp is new and empty for each command.")
    if not sandbox.network:
        if "shell" in agent.tasklet.namespaces:
            facts.append("There is no network, but for your own jobs on localhost.")
        else:
            facts.append("There is no network.")
    return " ".join(facts)
