"""What tasklets and workflows have in common."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, NonNegativeInt
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.core.settings import Dollars, Seconds
from graph_nerve.spec.document import typed
from graph_nerve.spec.sandbox import SandboxOrSwitch
from graph_nerve.spec.section import Section, Texts
from graph_nerve.spec.variables import Reference


class Limits(Section, frozen=True):
    steps: NonNegativeInt | None = None
    """Model replies. Absent: 100 for the whole run. 0: no limit."""
    tokens: NonNegativeInt = 0
    """Input plus output tokens. 0: no limit."""
    cost: Dollars = 0
    """US dollars, at list prices. 0: no limit."""
    time: Seconds = 0
    """Wall time, not counting pauses. 0: no limit."""


class Definition(Section, frozen=True):
    derived: ClassVar[frozenset[str]] = frozenset(
        {"kind", "folder", "warnings", "children", "packages"}
    )
    folder: SkipJsonSchema[Path] = Path()
    warnings: SkipJsonSchema[tuple[str, ...]] = ()

    name: str = ""
    """How it is shown. Absent: the name of its file or folder."""
    description: str = ""
    """What it is for. Only people read this."""
    generator: str | None = None
    """The model. `-G` overrides it, except in a sub-agent or a stage."""
    model_options: Annotated[dict[str, Any], BeforeValidator(typed)] = {}
    """More fields for each request to the model, passed to the provider as they are."""
    limits: Limits = Limits()
    """The budget. Flags override that of the run."""
    sandbox: SandboxOrSwitch = None
    """`true`, or a mapping: confine its programs and actions, and those of all that it runs."""
    secrets: Texts = ()
    """Variables whose values are masked everywhere and never stored."""

    def is_secret(self, variable: str) -> bool:
        return variable.lower() in map(str.lower, self.secrets)

    def references(self, *, own_prompt: bool = True) -> Iterator[Reference]:
        """The variables that a run reads. Those that it sets itself come with a default."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        from graph_nerve.apps.notebook.html import definition_html

        return definition_html(self)
