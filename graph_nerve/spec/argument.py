"""The schema of an action's named argument."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationInfo, field_validator

from graph_nerve.core.text import as_text
from graph_nerve.spec.document import parse_scalars
from graph_nerve.spec.section import Example, Section

_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


class Argument(Section, frozen=True):
    """A named argument of an action, or an input of a tasklet."""

    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    """The type that the model must send. A command gets any type but a string as JSON."""
    description: str = ""
    """What the model is told about it."""
    enum: tuple[Any, ...] = ()
    """The only values allowed."""
    format: str = ""
    """A JSON Schema format that a string must have, such as `date`."""
    default: Any = None
    """Makes the argument optional."""
    example: Example = ""
    """A value to show the model."""

    @field_validator("enum", "default")
    @classmethod
    def _check_type(cls, given: Any, info: ValidationInfo) -> Any:
        kind, is_enum = info.data.get("type", "string"), info.field_name == "enum"
        if given is None:
            return None
        values = [
            str(value) if kind == "string" and isinstance(value, str) else parse_scalars(value)
            for value in (given if is_enum else [given])
        ]
        for value in values:
            if not isinstance(value, _TYPES[kind]):
                raise ValueError(f"'{value}' is no {kind}: change it, or the 'type'")
            if value not in (info.data.get("enum") or values):
                raise ValueError(f"'{value}' is not in 'enum': add it there")
        return tuple(values) if is_enum else values[0]

    @property
    def json_schema(self) -> dict[str, Any]:
        example = self.example and f"Example: {self.example}"
        facts = {
            "type": self.type,
            "description": f"{self.description} {example}".strip() or None,
            "enum": list(self.enum) or None,
            "format": self.format or None,
            "default": self.default,
            "items": {} if self.type == "array" else None,
        }
        return {key: value for key, value in facts.items() if value is not None}

    @property
    def has_type_as_example(self) -> bool:
        """Whether it was written as `name: integer`, which gives an example and no type."""
        words = {*_TYPES, "int", "float", "bool", "str"}
        return self.model_fields_set == {"example"} and self.example in words

    @property
    def sample(self) -> str:
        """An example value. One that starts with a dash wins, as it shows that dashes are fine."""
        values = map(as_text, (self.example, *self.enum, self.default or ""))
        return max(values, key=lambda value: value.startswith("-"))


def _expand_example(value: Any) -> Any:
    is_typed = isinstance(value, dict) and {key.lower() for key in value} & {*Argument.model_fields}
    return value if is_typed or isinstance(value, Argument) else {"example": value or ""}


ArgumentOrExample = Annotated[
    Argument, BeforeValidator(_expand_example, json_schema_input_type=Argument | str | float | bool)
]
