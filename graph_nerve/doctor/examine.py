"""The lines that `doctor` prints."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from graph_nerve.actions.hooks import explain_bad_program
from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.settings import UNCHOSEN
from graph_nerve.doctor import checks
from graph_nerve.machine.home import config_file, config_folder
from graph_nerve.models.generators import expand_alias
from graph_nerve.models.keys import KEY_VARIABLES, mask_for
from graph_nerve.models.providers import PROVIDERS
from graph_nerve.models.run_models import keys_of_generators
from graph_nerve.models.suggestions import suggest_generators
from graph_nerve.runs.env_file import load_env_file
from graph_nerve.spec.hooks import Hook
from graph_nerve.spec.references import MissingVariables, fill, machine_variables
from graph_nerve.spec.user_config import UserConfig, read_user_config


class Line(NamedTuple):
    """A setting, which has no verdict, or the result of a check."""

    verdict: Literal["", "ok", "note", "FAIL"]
    subject: str
    text: str


def examine(generator: str | None, env_files: Sequence[str]) -> Iterator[Line]:
    """Yields each line as soon as it is known, since a model may take a while to answer."""
    sources = {name: file for file in env_files for name in load_env_file(file)}
    file = config_file() or config_folder() / "config.yml"
    yield Line("", "config", f"{file} ({_explain_choice_of_file()})")
    try:
        config = read_user_config()
        sources |= dict.fromkeys(load_env_file(), str(config.env_file))
    except GraphNerveError as error:
        yield Line("FAIL", "config", str(error))
        yield Line("note", "config", "nothing else is checked until this is mended")
        return
    name, source = _choose_generator(generator, config, sources)
    chosen = expand_alias(name)
    mask = mask_for(keys=keys_of_generators([chosen]))

    def lines() -> Iterator[Line]:
        alias = f", as the alias {name}" if chosen != name else ""
        yield Line("", "generator", f"{chosen} ({source}{alias})")
        yield from _list_settings(config, sources)
        yield _check("store", checks.check_store)
        yield _check("sandbox", checks.check_sandbox, "note")  # Most runs use none.
        yield _check("model", partial(checks.check_model, chosen))
        for advice in checks.suggest_faster_engines(chosen):
            yield Line("note", "engine", advice)
        for found, suggestion in suggest_generators(chosen):
            text = f"{found}. To make it the default, put this in {file}:\ngenerator: {suggestion}"
            yield Line("note", "found", text)

    yield from (line._replace(text=mask(line.text)) for line in lines())


def _choose_generator(
    flag: str | None, config: UserConfig, sources: dict[str, str]
) -> tuple[str, str]:
    """Returns the generator that a run would use, and where it was set."""
    if flag:
        return flag, "-G"
    variable = os.environ.get("NERVE_GENERATOR")
    if variable:
        return variable, f"NERVE_GENERATOR in {_source(sources, 'NERVE_GENERATOR')}"
    if config.generator:
        return config.generator, "the config file"
    return UNCHOSEN, "built in"


def _explain_choice_of_file() -> str:
    if os.environ.get("GRAPH_NERVE_CONFIG"):
        return "from GRAPH_NERVE_CONFIG" if config_file() else "turned off by GRAPH_NERVE_CONFIG"
    return "the usual place" if config_file() else "there is none yet"


def _source(sources: dict[str, str], variable: str) -> str:
    return sources.get(variable, "the environment")


def _list_settings(config: UserConfig, sources: dict[str, str]) -> Iterator[Line]:
    for name, meaning in config.aliases.items():
        yield Line("", "alias", f"{name}: {meaning} (the config file)")
    for name, price in config.prices.items():
        rates = ", ".join(f"{kind} ${rate:g}" for kind, rate in price if rate is not None)
        yield Line("", "price", f"{name}: {rates} for a million tokens (the config file)")
    if config.hooks:
        for kind, hook in config.hooks.each():
            yield Line("", "hook", f"{kind}: {shlex.join(hook.command)} (the config file)")
            yield from _check_hook(hook, config.hooks.folder)
    if config.env_file:
        yield Line("", "env_file", f"{config.env_file} (the config file)")
        if config.env_file.stat().st_mode & 0o044:
            yield Line("note", "env_file", "other users may read it: run chmod 600 on it")
    addresses = (provider.url_variable for provider in PROVIDERS.values())
    for name in sorted({*KEY_VARIABLES, *addresses, "GRAPH_NERVE_HOME", "NERVE_JUDGE"}):
        if os.environ.get(name):  # No value is shown, as even an address may hold a password.
            yield Line("", "variable", f"{name} is set ({_source(sources, name)})")


def _check_hook(hook: Hook, folder: Path | None) -> Iterator[Line]:
    """Looks for the hook's program, and doesn't run it."""
    values = {**os.environ, **machine_variables(Path.cwd())}
    try:
        program, *_ = (fill(word, values) for word in hook.command)
    except MissingVariables as missing:
        cure = "put it in the env_file, or give it to every run with -D"
        yield Line("note", "hook", f"${missing.names[0]} is not set: {cure}")
        return
    problem = explain_bad_program(program, folder or config_folder())
    if problem:
        yield Line("FAIL", "hook", f"it {problem}")


def _check(
    subject: str, check: Callable[[], str], failure: Literal["note", "FAIL"] = "FAIL"
) -> Line:
    try:
        return Line("ok", subject, check())
    except checks.Untried as why:
        return Line("note", subject, str(why))
    except (GraphNerveError, OSError) as error:
        return Line(failure, subject, str(error))
