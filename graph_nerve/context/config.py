"""A run's stored configuration: everything that is needed to resume it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import quote

from pydantic import BaseModel, Field

from graph_nerve.context.secrets import (
    Sorted,
    hide_written_secrets,
    restore_written_secrets,
    sort_variables,
)
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Attachment
from graph_nerve.core.secrets import Mask
from graph_nerve.core.settings import Settings
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.models.run_models import run_keys
from graph_nerve.spec.hooks import Hooks
from graph_nerve.spec.references import resolve_available
from graph_nerve.spec.user_config import Price
from graph_nerve.spec.workflow import Runnable

UI_PORT = 8642
History = list[tuple[Literal["user", "assistant"], str]]


def page_link(site: str, run_id: str) -> str:
    return f"{site}/page/{quote(run_id, safe='')}"


class Origin(BaseModel, frozen=True, defer_build=True):
    """The server and the caller that started a run."""

    server: str
    by: str
    owner: str | None = None
    """The caller that may read it, beside approvers."""
    request: str | None = None
    """A digest of the request, to tell a repeat from another use of its idempotency key."""
    outlives_request: bool = False


class EarlierHooks(BaseModel, frozen=True, defer_build=True):
    """The operator's hooks before a change of the config file. The journal has their numbers."""

    hooks: list[Hooks]
    until: float
    """The time of the last event before the change."""


class RunConfig(BaseModel, frozen=True, defer_build=True):
    """What a run was started with."""

    version: Literal[1, 2] = 2
    """In version 1, variables don't record which of their placeholders stand for a secret."""
    tasklet: Annotated[Runnable, Field(discriminator="kind")]
    generator: str | None = None
    """None for a chat model object, which a caller must pass again."""
    fallback: tuple[str, ...] = ()
    """The config file's fallbacks, for a tasklet that lists none."""
    judge: str | None = None
    prices: dict[str, Price] = {}
    """The prices that the user's config file gave for its generators."""
    prompt: str = ""
    variables: dict[str, str] = {}
    user_set: list[str] = []
    """The names of the variables that came from `-D`."""
    caller_set: list[str] = []
    """The names of the variables that a remote caller or a row set freely."""
    blank: list[str] = []
    """The names of the variables that a row left blank, which the environment must not fill."""
    secrets: list[str] = []
    """The names of the secrets. Their values are never stored, but read again on resume."""
    tools: list[str] = []
    """The names of the actions passed as `tools=`, which a caller must pass again."""
    settings: Settings = Settings()
    user_hooks: Hooks | None = None
    """The hooks of the user's config file when the run last went on. They are the operator's."""
    other_users_hooks: list[Hooks] = []
    """The hooks of config files in other folders, with which the run began or went on."""
    earlier_hooks: list[EarlierHooks] = []
    hooks: Hooks | None = None
    """The operator's hooks, which run before the tasklet's."""
    notifies: bool = True
    """False for an evaluation's trial, which runs no `on_pause` or `on_finish`."""
    working_folder: Path = Field(default_factory=Path.cwd)
    attachments: list[Attachment] = []
    """The files that came with the first message."""
    history: History = []
    """The messages that came before the first, in a conversation that a caller keeps."""
    is_chat: bool = False
    """Whether a text reply ends the turn."""
    in_terminal: bool = False
    """Whether `chat` has held it, so that `chat --continue` may reopen it."""
    uses_memory_store: bool = True
    """False for an evaluation's trial, which must not learn from another or leave a trace."""
    bundle: str | None = None
    """The digest of the tasklet's files, if they are stored. Paths are then relative to those."""
    snapshots: list[str] = []
    """The names of the fetched commits that the bundle has copies of, whose trust may end."""
    queue: str | None = None
    """The name of the queue, if the run was submitted to workers."""
    submitted: float = 0
    submitted_from: Path | None = None
    """The submitter's working folder. It stands for the worker's copy in a `memory_scope`."""
    site: str | None = None
    """The address of the server that started it, which has its page."""
    origin: Origin | None = None

    @property
    def is_left_to_server(self) -> bool:
        """Whether its server goes on with it after a stop or a crash."""
        return bool(self.origin and self.origin.outlives_request)

    def page_of(self, run_id: str) -> str:
        """Returns the link to a run's page: on its server, or else on `ui` with no flags."""
        return page_link(self.site or f"http://127.0.0.1:{UI_PORT}", run_id)

    @property
    def fail_if(self) -> str | None:
        return self.settings.fail_if or self.tasklet.fail_if

    @property
    def operators_hooks(self) -> list[Hooks]:
        return [*self.other_users_hooks, *filter(None, (self.user_hooks, self.hooks))]

    @property
    def has_notifications(self) -> bool:
        declared = filter(None, (*self.operators_hooks, self.tasklet.hooks))
        return self.notifies and any(hooks.notifies for hooks in declared)

    def run_keys(self, *generators: GeneratorLike | None) -> frozenset[str]:
        """Returns the key variables of the plugins and integrations that the run uses."""
        chosen = self.generator, self.judge, self.settings.embedder, *generators
        return run_keys(self.tasklet, *chosen, *self.fallback, *(self.settings.fallback or ()))

    def sort_variables(
        self, values: Mapping[str, str], *generators: GeneratorLike | None
    ) -> Sorted:
        """Sorts `values` into those that this run may store, and its secrets."""
        return sort_variables(self.tasklet, values, self.run_keys(*generators), self.secrets)

    def mask(self, variables: Mapping[str, str], *generators: GeneratorLike | None) -> Mask:
        """Returns the run's mask. Secrets are read from `variables`, else the environment."""
        config = self
        with suppress(UsageError):  # What can't be read here can't be printed here either.
            config = self.with_written_secrets(variables)
        values = self.variables | resolve_available(self.secrets, variables)
        return config.sort_variables(values, *generators).mask

    def to_stored(self) -> str:
        """Returns the JSON for the store, without the secrets that the tasklet has written out."""
        hidden = self.model_copy(update={"tasklet": hide_written_secrets(self.tasklet)})
        return hidden.model_dump_json()

    def with_written_secrets(self, variables: Mapping[str, str]) -> "RunConfig":
        """Puts back what `to_stored` left out. Raises `UsageError` if it is not to be found."""
        return self.model_copy(update={"tasklet": restore_written_secrets(self.tasklet, variables)})
