"""Finding a run's secrets, building its mask, and keeping written-out secrets from the store."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from graph_nerve.core.errors import UsageError
from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.core.secrets import Mask
from graph_nerve.models.keys import mask_for, secret_names
from graph_nerve.spec.load import load
from graph_nerve.spec.references import MissingVariables, fill, look_up, resolve_available
from graph_nerve.spec.secret_settings import LEFT_OUT, settings_of, written_secrets
from graph_nerve.spec.workflow import Runnable


class Sorted(NamedTuple):
    """A run's variables, and the mask that follows from them."""

    plain: dict[str, str]
    """The variables that may be stored."""
    secrets: dict[str, str]
    """The variables that are a secret or hold one."""
    mask: Mask


def sort_variables(
    definition: Runnable,
    values: Mapping[str, str],
    keys: Iterable[str] = (),
    known: Iterable[str] = (),
) -> Sorted:
    """Finds every secret of a run: in the environment, in `values` and in the tasklet's settings.

    `keys` names the key variables of its plugins, and `known` the variables already found secret.
    """
    keys = list(keys)
    names = secret_names([*definition.secrets, *keys, *known])
    secrets = {name: value for name, value in values.items() if name.lower() in names}
    # An input's default is no secret: whoever has the tasklet can read it.
    defaults = {str(declared.default) for declared in definition.inputs.values()}
    found = list(_find_in_settings(definition, values))
    for name, value in values.items():
        if value not in defaults:
            found += find_secrets(name, value)
    mask = mask_for([*found, *secrets.items()], keys)
    holders = {
        name: value
        for name, value in values.items()
        if name not in secrets and mask(value) != value
    }
    if holders:
        secrets |= holders
        mask = mask_for([*found, *secrets.items()], keys)
    plain = {name: value for name, value in values.items() if name not in secrets}
    return Sorted(plain, secrets, mask)


def _find_in_settings(definition: Runnable, values: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for _, name, template, braces in settings_of(definition):
        if not template.startswith(LEFT_OUT):
            with suppress(MissingVariables):  # The run will set it, so it is no secret of its user.
                yield from find_secrets(name, fill(template, values, {}, braces=braces))


def hide_written_secrets(definition: Runnable) -> Runnable:
    written = written_secrets(definition)
    return _replace(definition, {text: f"{LEFT_OUT}{place}]" for place, text in written.items()})


def restore_written_secrets(definition: Runnable, variables: Mapping[str, str]) -> Runnable:
    """Reads each hidden setting from the tasklet's file, or else from the variable of its name."""
    hidden = [entry for entry in settings_of(definition) if entry.template.startswith(LEFT_OUT)]
    written: dict[str, str] = {}
    if hidden and definition.secrets_file:
        with suppress(UsageError):  # The file is gone or broken, so a variable must give it.
            written = written_secrets(load(definition.secrets_file))
    texts = {}
    for setting in hidden:
        place = setting.template.removeprefix(LEFT_OUT).removesuffix("]")
        variable = setting.name.replace("-", "_")
        if place in written:
            texts[setting.template] = written[place]
        elif value := look_up(variable, resolve_available([variable], variables)):
            texts[setting.template] = value.replace("$", "$$")
        else:
            raise UsageError(
                f"the secret at {place} was never stored, and can't be read from the tasklet's "
                f"file now: pass -D {variable}=... or set it in the environment"
            )
    return _replace(definition, texts)


def _replace(definition: Runnable, texts: Mapping[str, str]) -> Runnable:
    """Returns the definition with each text that is a key of `texts` replaced by its value."""

    def replace(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: replace(value) for key, value in data.items()}
        if isinstance(data, list):
            return [replace(item) for item in data]
        return texts.get(data, data) if isinstance(data, str) else data

    if not texts:
        return definition
    return type(definition).model_validate(replace(definition.model_dump(mode="json")))
