"""Converting `agent` and `task` into `system_prompt` and `prompt`."""

import re
from dataclasses import dataclass, field
from itertools import zip_longest

from graph_nerve.importer.source import Source, place_in, text_in
from graph_nerve.importer.templates import (
    CLOCK,
    Include,
    Part,
    Tag,
    Variable,
    Variables,
    escape,
    runs_on,
    split_template,
)


@dataclass
class Prompts:
    """Converts an agent's two prompts. The system prompt's variables move to the task."""

    source: Source
    variables: Variables
    needs_clock: bool = False
    _listed: dict[str, str] = field(default_factory=dict)

    def convert(self) -> dict[str, str]:
        data = self.source.data
        variables = self.variables
        system = self._text("agent") or "You carry out the task."
        task = self._text("task")
        if not task and (self._listed or "task" in {*variables.inputs, *variables.provided}):
            task = variables.use(Variable("", data.place, "task"))
        listed = "\n".join(f"<{name}> is: {value}" for name, value in self._listed.items())
        return {"system_prompt": system, "prompt": f"{task}\n\n{listed}".strip()}

    def _text(self, key: str) -> str:
        data = self.source.data
        is_filled = key == "task"  # A tasklet fills no variable into its system prompt.
        place = place_in(data, key)
        parts = split_template(self.source, text_in(data, key), place)
        pieces = []
        for part, following in zip_longest(parts, parts[1:]):
            if isinstance(part, Include) and _can_link(part, following):
                self.source.needed.add(self.source.file.parent / part.name)
                pieces.append(f"$file://{part.name}")
            elif isinstance(part, Variable) and not part.filter:
                pieces.append(self._variable(part, is_filled and not _may_run_on(following)))
            else:
                text = self._literal(part)
                pieces.append(escape(text) if is_filled else self.source.disarm(text, place))
        return "".join(pieces).strip()

    def _literal(self, part: str | Tag) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, Include):
            return part.content
        cure = "write what it should give, or let an action give it"
        self.source.todo(part.place, f"{part.text} stays as plain text: {cure}")
        return part.text

    def _variable(self, variable: Variable, can_fill: bool) -> str:
        name = variable.name
        if name in CLOCK:
            self.needs_clock = True
            self.source.changed(variable.place, f"for {name}, the model is told the time by 'time'")
            return f"<{name.lower().replace('_', ' ')}>"
        written = self.variables.use(variable)
        if can_fill:
            return written
        self._listed[name] = written
        text = f"<{name}> stands for the variable, whose value ends 'prompt'; -P would replace that"
        self.source.changed(variable.place, text)
        return f"<{name}>"


def _may_run_on(following: Part | None) -> bool:
    return runs_on(following.content if isinstance(following, Include) else following)


def _can_link(include: Include, following: Part | None) -> bool:
    """Checks that `$file://` would see where the name ends."""
    is_apart = following is None or (isinstance(following, str) and following[0].isspace())
    return is_apart and bool(re.fullmatch(r"[\w./-]*\w", include.name))
