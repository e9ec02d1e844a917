"""Checking the values of a tasklet's `inputs`, as the arguments of an action are checked."""

from collections.abc import Mapping

from graph_nerve.actions.arguments import check_arguments, object_schema
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.text import as_text
from graph_nerve.spec.definition import Definition
from graph_nerve.spec.references import look_up


def bind_inputs(definition: Definition, values: Mapping[str, str]) -> dict[str, str]:
    """Returns the defaults of the inputs that `values` lacks. Raises `Refusal` for a wrong one."""
    defaults = {}
    for name, declared in definition.inputs.items():
        if (text := look_up(name, values)) is not None:
            try:
                check_arguments({name: text}, object_schema(**{name: declared.json_schema}), None)
            except Refusal as refusal:
                wanted = f"one of {as_text(declared.enum)}" if declared.enum else declared.type
                if declared.format:
                    wanted = f"a valid {declared.format}"
                if wanted == "number":
                    wanted += ", with a decimal point and no other separator, as in 1200.5"
                said = f"'{name}' is secret" if definition.is_secret(name) else refusal
                raise Refusal(f"wrong input {said}: it must be {wanted}") from None
        elif declared.default is not None:
            defaults[name] = as_text(declared.default)
    return defaults
