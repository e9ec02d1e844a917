"""What a stored run doesn't keep when it goes on: an old `--yes`, and the config file's hooks."""

from dataclasses import replace

from graph_nerve.context.config import EarlierHooks, RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.machine.home import config_file, config_folder
from graph_nerve.runs.options import Options
from graph_nerve.spec.user_config import read_user_config
from graph_nerve.store.stored_run import StoredRun


def end_yes(config: RunConfig, options: Options) -> RunConfig:
    """Returns the configuration for a new task, which has `--yes` only if it is given again."""
    settings = replace(
        config.settings, yes=config.settings.yes and bool(options.settings.get("yes"))
    )
    return config.model_copy(update={"settings": settings})


def config_to_resume(
    config: RunConfig, stored: StoredRun, options: Options, prompt: str | None
) -> RunConfig:
    """A message begins a new task, and an answer doesn't. A chat's `--yes` has ended with it."""
    if config.in_terminal or (prompt is not None and stored.summary().question is None):
        config = end_yes(config, options)
    return take_current_hooks(config, stored, options)


def take_current_hooks(config: RunConfig, stored: StoredRun, options: Options) -> RunConfig:
    """Puts the config file's hooks in place of those that it had when the run last went on.

    Those of a config file elsewhere stay: a colleague who answers a run lifts no guard of it.
    """
    current, file = read_user_config().hooks, config_file()
    folder = file.parent if file else config_folder()
    before = [*config.other_users_hooks, *filter(None, [config.user_hooks])]
    others = [hooks for hooks in before if hooks.folder != folder]
    if before == [*others, *filter(None, [current])]:
        return config
    if current:
        mask = config.mask(options.variables)
        if mask(text := current.model_dump_json()) != text:
            raise UsageError("hooks are stored with the run: write $NAME in place of the secret")
    until = max(event.time for event in stored.events())
    earlier = [*config.earlier_hooks, EarlierHooks(hooks=config.operators_hooks, until=until)]
    return config.model_copy(
        update={"user_hooks": current, "other_users_hooks": others, "earlier_hooks": earlier}
    )
