"""Reading a skill on demand. A skill is only text: it adds no action and approves none."""

from collections.abc import Mapping
from dataclasses import replace

from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.spec.skills import Skill, strip_front_matter
from graph_nerve.tools.action import Action, Args, CallContext, builtin
from graph_nerve.tools.arguments import text
from graph_nerve.tools.files import reading, searching
from graph_nerve.tools.workspace import Workspace


def read_skill(skills: Mapping[str, Skill]) -> Action:
    @builtin(
        "name", name=text() | {"enum": list(skills)}, file=text() | {"default": ""}, read_only=True
    )
    def read_skill(args: Args, context: CallContext) -> Outcome:
        """Read a skill's instructions, or another of its files."""
        manifest = skills[args["name"]].file
        folder, name = manifest.parent, args.get("file") or manifest.name
        fence = Workspace(folder, sandbox=context.workspace.sandbox)
        context = replace(context, workspace=fence)
        if fence.is_unnamed_credential(name):
            raise Refusal(f"{name} may hold credentials, so it can't be read.")
        outcome = reading.read(name, context)
        if name != manifest.name:
            return outcome
        listed = searching.find("*", context).content.splitlines()
        others = "".join(f"\n{line}" for line in listed if line != name)
        files = f"\n\n[Its folder, {folder}, also holds:]{others}" if others else ""
        return Outcome(content=strip_front_matter(outcome.content) + files)

    return read_skill
