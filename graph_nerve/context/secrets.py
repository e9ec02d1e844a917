"""Sorting a run's variables into secrets and the rest, and building its mask."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from graph_nerve.core.secret_rule import find_secrets
from graph_nerve.core.secrets import Mask
from graph_nerve.models.keys import mask_for, secret_names
from graph_nerve.spec.references import MissingVariables, fill
from graph_nerve.spec.secret_settings import LEFT_OUT, settings_of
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
                yield from find_secrets(name, fill(template, values, braces=braces))
