"""Reading a skill on demand. A skill is only text: it adds no action and approves none."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from graph_nerve.actions.action import Action, Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.actions.files import reading, searching
from graph_nerve.actions.workspace import Workspace
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.machine.paths import real_path
from graph_nerve.spec.skills import Skill, strip_front_matter


def read_skill(skills: Mapping[str, Skill]) -> Action:
    folders = tuple(skill.file.parent for skill in skills.values())
    by_file = {real_path(skill.file): skill for skill in skills.values()}

    def enter(skill: Skill, context: CallContext) -> CallContext:
        """Starts paths at the skill's folder. Skills link to each other, so all are readable."""
        fence = Workspace(skill.file.parent, folders, sandbox=context.workspace.sandbox)
        return replace(context, workspace=fence)

    @builtin(
        "name",
        name=text() | {"enum": list(skills)},
        file=text() | {"default": ""},
        read_only=True,
        is_internal=True,
    )
    def read_skill(args: Args, context: CallContext) -> Outcome:
        """Read a skill's instructions, or another of its files."""
        skill, name = _follow_link(skills, skills[args["name"]], args.get("file", ""))
        context = enter(skill, context)
        if context.workspace.is_unnamed_credential(name):
            raise Refusal(f"{name} may hold credentials, so it can't be read.")
        path = context.workspace.path(name)
        owner = skill if path == real_path(skill.file) else by_file.get(path)
        if owner:
            return _read_instructions(owner, enter(owner, context))
        return reading.read(name, context)

    return read_skill


def _follow_link(skills: Mapping[str, Skill], skill: Skill, file: str) -> tuple[Skill, str]:
    """Finds `../NAME/FILE` by the skill's name, if the two were installed in different places."""
    match PurePath(file).parts:
        case ("..", name, *rest) if name in skills and not (skill.file.parents[1] / name).exists():
            skill = skills[name]
            file = "/".join(rest)
    return skill, file or skill.file.name


def _read_instructions(skill: Skill, context: CallContext) -> Outcome:
    body = strip_front_matter(reading.read(skill.file.name, context).content)
    listed = searching.find("*", context).content.splitlines()
    others = "".join(f"\n{line}" for line in listed if line != skill.file.name)
    files = f"\n\n[Its folder, {skill.file.parent}, also holds:]{others}" if others else ""
    return Outcome(content=body + files, pinned_as=f"The skill {skill.name}, which you have read")
