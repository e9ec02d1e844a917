"""The schema of a tasklet, and of a package."""

import shlex
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.plugins import plugin_names
from graph_nerve.spec.action import ActionSpec, Allow, Environment, Group, Name, Timeout
from graph_nerve.spec.definition import Definition, Inputs
from graph_nerve.spec.document import parse_scalars
from graph_nerve.spec.http import Headers
from graph_nerve.spec.integrations import Evaluator, ImportOrName, McpServer, Rag
from graph_nerve.spec.limits import Limits
from graph_nerve.spec.namespaces import (
    DEFAULT_NAMESPACES,
    HTTP_TARGET,
    IMAGE_VARIABLES,
    NAMESPACES,
    is_plugin,
)
from graph_nerve.spec.references import Reference, exclude, find_references, make_optional
from graph_nerve.spec.section import Texts, as_list

STDIN = "STDIN"


def _namespace(name: str, info: ValidationInfo) -> str:
    if name.lower() not in (*NAMESPACES, "*") and not is_plugin(name.lower(), info):
        hint = did_you_mean(name, [*NAMESPACES, *plugin_names("namespace")])
        raise ValueError(f"there is no namespace '{name}': {hint}")
    return name.lower()


Namespaces = Annotated[
    tuple[Annotated[str, AfterValidator(_namespace)], ...], BeforeValidator(as_list)
]


MaxParallel = Annotated[int, Field(gt=0, le=200)]


class Toolbox(Definition, frozen=True):
    """The part of a tasklet that a package can have too."""

    children: SkipJsonSchema[dict[str, "Tasklet"]] = {}
    """The sub-agents and judges, by the name of their action."""

    using: Namespaces = ()
    """Namespaces that the importing tasklet gets."""
    env: Environment = {}
    """Environment variables for every command. Provider keys reach a command only this way."""
    functions: tuple[Group, ...] = ()
    """Groups of actions. Also spelt `tool_box`."""
    mcp: dict[str, McpServer] = {}
    """MCP servers, by name. Also spelt `mcpServers`."""
    rag: Rag | None = None
    """Documents to search."""

    @property
    def actions(self) -> list[ActionSpec]:
        return [action for _, action in self.actions_with_paths()]

    @property
    def python_sources(self) -> list[str]:
        """The files and modules whose public functions are all actions."""
        return [group.python for group in self.functions if group.python]

    @property
    def has_actions(self) -> bool:
        return bool(self.actions or self.mcp or self.python_sources)

    def actions_with_paths(self) -> Iterator[tuple[tuple[str | int, ...], ActionSpec]]:
        """Yields each action with its path in the document."""
        for group_number, group in enumerate(self.functions):
            for action_number, action in enumerate(group.actions):
                yield ("functions", group_number, "actions", action_number), action

    @property
    def provides(self) -> set[str]:
        """The variables that its actions set."""
        names = (name for action in self.actions for name in (action.store_to, *action.define))
        return {name for name in names if name}

    def startup_references(self) -> Iterator[Reference]:
        """Yields the variables needed to start its servers, processes and indexes."""
        texts = list(self.env.values())
        for action in self.actions:
            if action.python:
                texts += [*action.env.values(), action.cwd]
        if self.rag:
            texts.append(self.rag.source_path)
        for text in texts:
            yield from find_references(text)
        for server in self.mcp.values():
            yield from server.references()
        if self.uses("http"):  # The description of its action names the target.
            yield Reference(HTTP_TARGET, "")
        if self.uses("image"):
            yield from (Reference(name, "") for name in IMAGE_VARIABLES)

    def uses(self, space: str) -> bool:
        aliased = [action.alias.partition(".")[0] for action in self.actions if action.alias]
        return space in self.using or space in aliased

    def _find_references(self, own_prompt: bool) -> Iterator[Reference]:
        yield from self.startup_references()
        yield from make_optional(self._action_references(), self.provides)
        yield from (Reference(name, "") for name in self.secrets)

    def _action_references(self) -> Iterator[Reference]:
        if self.uses("http"):
            yield Reference(HTTP_TARGET)
        for action in self.actions:
            yield from (found for found in action.references() if not found.argument)
            if child := self.children.get(action.name):
                yield from exclude(child.references(), {STDIN, *action.args})


class Package(Toolbox, frozen=True):
    """The manifest of a package, `package.yml`."""

    derived: ClassVar[frozenset[str]] = Toolbox.derived | {
        "fail_if",
        "fallback",
        "generator",
        "hooks",
        "inputs",
        "limits",
        "model_options",
        "sandbox",
    }
    inputs: SkipJsonSchema[Inputs] = {}
    sandbox: SkipJsonSchema[None] = None
    generator: SkipJsonSchema[None] = None
    fallback: SkipJsonSchema[None] = None
    fail_if: SkipJsonSchema[None] = None
    hooks: SkipJsonSchema[None] = None
    limits: SkipJsonSchema[Limits] = Limits()
    model_options: SkipJsonSchema[dict[str, Any]] = {}

    settings: dict[str, str | None] = {}
    """The settings, each with its default, or with no value if the import must give one."""

    def startup_references(self) -> Iterator[Reference]:
        yield from exclude(super().startup_references(), set(self.settings))
        for text in self.settings.values():
            yield from find_references(text or "")

    def _action_references(self) -> Iterator[Reference]:
        return exclude(super()._action_references(), set(self.settings))


class Tasklet(Toolbox, frozen=True):
    """An agent, as `load` returns it."""

    kind: SkipJsonSchema[Literal["tasklet"]] = "tasklet"
    packages: SkipJsonSchema[tuple[Package, ...]] = ()
    """The packages that `imports` names, with their settings filled in."""

    system_prompt: str
    """The agent's background."""
    prompt: str | None = None
    """The task, and the first goal. `-P` overrides it."""
    start_with: Name | None = None
    """An action that runs before the first request. Its whole output is part of the task."""
    needs_attachment: bool = False
    """Whether `prompt` is about an attached file. A run with no attachment is then refused."""
    guidance: Texts = ()
    """Rules, added to the built-in ones."""
    using: Namespaces = ("*",)
    """Namespaces, built in or from plugins. `'*'` is memory, goal, planning, task and time."""
    imports: tuple[ImportOrName, ...] = ()
    """Packages of actions."""
    timeout: Timeout = 300
    """The time limit of one action."""
    max_parallel: MaxParallel = 8
    """How many `read_only` or `parallel` calls of one reply run at once."""
    allow_paths: Texts = ()
    """More files and folders that the `filesystem` namespace may use."""
    allow_hosts: Texts = ()
    """The hosts that `fetch` reads with no approval, and the private addresses open to it."""
    allow: Allow = ()
    """Commands that need no approval, each given by its first words or as `exact: COMMAND`."""
    http_headers: Headers = {}
    """Headers that the `http` namespace sends to its target. The model doesn't see them."""
    skills: Texts = ()
    """Folders in the Agent Skills format, or folders that hold several."""
    context_files: Texts = ()
    """Files such as `AGENTS.md`, read into the system prompt from the repository's root down."""
    memory_store: Name | None = None
    """A name under which memories are kept between runs. Tasklets that give the same share them."""
    memory_scope: Literal["global", "folder"] = "global"
    """With `folder`, each working folder has its own memories in the `memory_store`."""
    compaction: Literal["drop", "summary"] | None = None
    """`summary`, the default, has the model take notes on the steps that are cut."""
    evaluator: Evaluator | None = None
    """A program that watches the run."""
    output: Annotated[dict[str, Any], BeforeValidator(parse_scalars)] | None = None
    """A JSON Schema that the result must fit."""
    ends_on: Literal["call", "text"] = "call"
    """With `text`, a reply in plain text is the result. With `call`, an action must end it."""

    @property
    def toolboxes(self) -> tuple[Toolbox, ...]:
        return *self.packages, self

    @property
    def namespaces(self) -> list[str]:
        used = [name for box in self.toolboxes for name in box.using]
        if self.rag:
            used.append("rag")
        names = (DEFAULT_NAMESPACES if name == "*" else (name,) for name in used)
        return list(dict.fromkeys(name for group in names for name in group))

    @property
    def http_provider(self) -> Toolbox:
        """Whose `$HTTP_TARGET` the `http` namespace has: a package's setting, or else our own."""
        if "http" not in self.using:
            for package in reversed(self.packages):
                if "http" in package.using and HTTP_TARGET in map(str.upper, package.settings):
                    return package
        return self

    @property
    def can_finish(self) -> bool:
        actions = (action for box in self.toolboxes for action in box.actions)
        ends = (
            action.complete_task or action.complete_on_exit or action.alias == "task.task_complete"
            for action in actions
        )
        by_text = self.ends_on == "text" or self._only_answers
        return "task" in self.namespaces or bool(self.evaluator) or any(ends) or by_text

    @property
    def _only_answers(self) -> bool:
        return not self.namespaces and not any(box.has_actions for box in self.toolboxes)

    @property
    def provides(self) -> set[str]:
        return super().provides.union(*(package.provides for package in self.packages))

    @property
    def constants(self) -> dict[str, str]:
        """The `define` values that use no variable. They apply even before their action has run."""
        defined = (pair for action in self.actions for pair in action.define.items())
        return {name: text for name, text in defined if "$" not in text}

    def _find_references(self, own_prompt: bool) -> Iterator[Reference]:
        if own_prompt and self.prompt:
            yield from find_references(self.prompt)
        for text in (
            *self.allow_paths,
            *self.allow_hosts,
            *self.skills,
            *self.http_headers.values(),
        ):
            yield from find_references(text)
        if self.sandbox:
            yield from self.sandbox.references()
        if self.evaluator:
            for word in self.evaluator.command:
                yield from make_optional(find_references(word), self.provides)
        yield from super()._find_references(own_prompt)
        for package in self.packages:
            yield from package.references()

    def outline(self) -> Iterator[tuple[str, str | None]]:
        yield "system", self.system_prompt.strip()
        yield "prompt", (self.prompt or "").strip()
        yield "guidance", "\n".join(self.guidance)
        for action in (action for box in self.toolboxes for action in box.actions):
            command = f"\n$ {shlex.join(action.tool)}" if action.tool else ""
            asks = " (needs approval)" if action.confirm else ""
            about = [action.description.strip()]
            if action.replaces:
                about.append(f"(replaces {action.replaces})")
            if action.then:
                about.append(f"(then {action.then})")
            yield "action", f"{action.name}{asks}: {' '.join(about).strip()}{command}"
        yield "Python", ", ".join(self.python_sources)
        yield "MCP", ", ".join(self.mcp)
        yield "using", ", ".join(self.namespaces)
