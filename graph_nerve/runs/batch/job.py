"""What all the rows of a batch share: the tasklet, the options and the attached files."""

import hashlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import Settings
from graph_nerve.machine.paths import expand_user, read_start
from graph_nerve.runs.batch.identity import describe_task
from graph_nerve.runs.batch.recipe import BUDGET_FLAGS, Recipe
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.batch.row_files import RowFiles
from graph_nerve.runs.execution.attach import MAX_ATTACHED_BYTES
from graph_nerve.runs.options import Options, new_config, revise_config
from graph_nerve.runs.untrusted import Configure, add_untrusted, config_with_untrusted
from graph_nerve.spec.limits import Limits
from graph_nerve.spec.workflow import Runnable


class Job:
    """Makes the configuration and the options of each row."""

    def __init__(self, tasklet: Runnable, recipe: Recipe, options: Options) -> None:
        self.tasklet, self.recipe = tasklet, recipe
        self.files = RowFiles(tasklet, options, Path(recipe.source))
        Settings().update(**options.settings)  # Refuses a wrong budget, which no row would see.
        if recipe.queue and recipe.budget != Limits():
            raise UsageError(
                "workers can't keep a budget for a whole batch: take out --max-cost, --max-tokens "
                "and --max-time, and bound each row with the tasklet's 'limits'"
            )
        of_a_row = {key: it for key, it in options.settings.items() if key not in BUDGET_FLAGS}
        self._options = replace(options, settings=of_a_row)
        self.secret_variables: dict[int, dict[str, str]] = {}
        """The variables of the rows that hold a secret, by the row's number."""

    @classmethod
    def restore(cls, recipe: Recipe, changes: Options) -> "Job":
        """Returns a stored batch's job, with the secrets and the limits that `changes` brings."""
        stored = recipe.read_config().with_written_secrets(changes.variables)
        is_same = describe_task(revise_config(stored, changes)) == describe_task(stored)
        if changes.attach or not is_same:
            raise UsageError("that would make every row new: give it to `run --each` instead")
        given = {name: value for name, value in changes.settings.items() if value is not None}
        if given.keys() & {"yes", "deny_all"}:
            given = {"yes": False, "deny_all": False} | given
        recipe.settings |= given
        options = replace(
            changes,
            generator=stored.generator,
            judge=stored.judge,
            variables={**recipe.defined, **changes.variables},
            settings=recipe.settings,
            attach=recipe.attach,
            working_folder=stored.working_folder,
        )
        job = cls(stored.tasklet, recipe, options)
        for name, digest in job.digest_shared_files().items():
            if digest != recipe.attached[name]:
                raise UsageError(f"{name} has changed since the batch began: run the batch again")
        return job

    @cached_property
    def _shared_files(self) -> list[tuple[str, bytes]]:
        """Read once, so that every row gets the same."""
        files = []
        for name in map(str, self.files.shared):
            path = Path(self._options.working_folder, expand_user(name))
            try:
                files.append((name, read_start(path, MAX_ATTACHED_BYTES + 1)))
            except OSError as error:
                raise UsageError(f"can't attach {name}: {error.strerror}") from None
        return files

    def digest_shared_files(self) -> dict[str, str]:
        return {name: hashlib.sha256(data).hexdigest() for name, data in self._shared_files}

    @property
    def options(self) -> Options:
        """The operator's options, with the files that go with every row."""
        return replace(self._options, attach=self._shared_files)

    def config_of(self, row: Row) -> RunConfig:
        options = self.options
        environment = self.recipe.environment
        options = replace(
            options,
            attach=[*options.attach, *row.files],
            variables={**environment, **options.variables},
        )
        variables = self._variables_of(row)
        config = config_with_untrusted(
            self._configure, self.tasklet, self.recipe.prompt, options, variables, row.blank
        )
        defined = [name for name in config.user_set if name in self._options.variables]
        return config.model_copy(update={"user_set": defined})

    def options_of(self, row: Row) -> Options:
        return add_untrusted(self.tasklet, self.options, self._variables_of(row), row.blank)

    def _variables_of(self, row: Row) -> dict[str, str]:
        if not row.has_secret:
            return row.variables
        if row.number not in self.secret_variables:
            cure = "give the command with --each again"
            raise UsageError(f"{row.place} holds a secret, which was not stored: {cure}")
        return self.secret_variables[row.number]

    @property
    def _configure(self) -> Configure:
        if not self.recipe.queue:
            return new_config
        from graph_nerve.runs.queue.submit import config_for_workers

        return config_for_workers
