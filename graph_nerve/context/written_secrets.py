"""Keeping out of the store a secret that is written out in a tasklet, and reading it again."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from graph_nerve.core.errors import UsageError
from graph_nerve.spec.load import load
from graph_nerve.spec.references import look_up, resolve_available
from graph_nerve.spec.secret_settings import LEFT_OUT, settings_of, written_secrets
from graph_nerve.spec.workflow import Runnable


def hide_written_secrets(definition: Runnable) -> Runnable:
    written = written_secrets(definition)
    return _replace(definition, {text: f"{LEFT_OUT}{place}]" for place, text in written.items()})


def restore_written_secrets(definition: Runnable, given: Mapping[str, str]) -> Runnable:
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
        elif value := look_up(variable, resolve_available([variable], given)):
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
