"""The settings of a run. Each is declared here, and its flag, keyword and docs follow from that.

This is a plain dataclass, so that `--help` doesn't have to import pydantic.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Lt

from graph_nerve.core.errors import UsageError
from graph_nerve.core.values import check_storable

UNCHOSEN = "local://default"
"""The generator of a run that names none. It stands for one of `DEFAULT_MODELS`."""
QWEN = "local://unsloth/Qwen3.5-4B-GGUF:Q4_K_M"
SMOLLM3 = "local://HuggingFaceTB/SmolLM3-3B"
DEFAULT_MODELS = QWEN, SMOLLM3

Count = Annotated[int, Ge(0)]
PositiveCount = Annotated[int, Gt(0)]
Cost = Annotated[float, Ge(0), Lt(math.inf)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?)\s*"


def parse_duration(value: object) -> float:
    """Returns the seconds in a duration such as `30s`, `1h30m`, `500ms` or a bare number."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"'{value}' is not a duration: write it like 30s, 2m, 1h30m or 500ms")
    parts = re.findall(_PART, text)
    return sum(float(number) * _UNITS.get(unit, _UNITS[unit[0]]) for number, unit in parts)


def strip_dollar_sign(amount: object) -> str:
    return str(amount).removeprefix("$")


def _parse_generators(value: Any) -> Any:
    """Takes a list, or a text with commas. The word `none` stands for an empty list."""
    if not isinstance(value, str):
        return value
    if value.strip().lower() == "none":
        return ()
    return [name.strip() for name in value.split(",")]


def _require_json(value: object) -> object:
    if problem := check_storable(value):
        raise ValueError(problem)
    return value


def _setting(
    summary: str,
    metavar: str = "",
    default: Any = None,
    parse: Callable[[Any], Any] | None = None,
    short_flag: str = "",
) -> Any:
    """Declares a setting. One with no `metavar` is a switch, which takes no value."""
    facts = {"help": summary, "metavar": metavar, "parse": parse, "short_flag": short_flag}
    return field(default=default, metadata=facts)


@dataclass(frozen=True)
class Settings:
    """The flags that a run is stored with."""

    __pydantic_config__ = {"extra": "forbid"}

    fallback: tuple[str, ...] | None = _setting(
        "models to go on with in an outage, or none (default: the tasklet's)",
        "GENERATOR,...",
        parse=_parse_generators,
    )
    embedder: str | None = _setting(
        "the embedding model (default: the embedded one)", "EMBEDDER", short_flag="-E"
    )
    max_iterations: Count | None = _setting(
        "stop after this many steps; 0 for no limit (default: the tasklet's, else 100)", "N"
    )
    max_tokens: Count | None = _setting("stop at this many input plus output tokens", "N")
    max_cost: Cost | None = _setting(
        "stop at this cost at list prices, such as 0.50", "DOLLARS", parse=strip_dollar_sign
    )
    max_time: float | None = _setting(
        "stop after this much time, such as 90s or 1h", "TIME", parse=parse_duration
    )
    fail_if: str | None = _setting(
        "exit with 5 if this expression over `result` holds (default: the tasklet's)", "EXPRESSION"
    )
    call_format: Literal["native", "json", "xml"] | None = _setting(
        "how calls are written (default: by the model)", "native|json|xml"
    )
    context_window: Annotated[int, Ge(512)] | None = _setting("the model's context, in tokens", "N")
    window: PositiveCount | Literal["full", "summary"] = _setting(
        "steps of history to keep (default: 100)", "N|full|summary", 100
    )
    temperature: float | None = _setting("sampling temperature (default: the server's)", "T")
    max_output_tokens: PositiveCount | None = _setting("the longest reply, in tokens", "N")
    reasoning_effort: Effort | None = _setting(
        "none, minimal, low, medium, high, xhigh or max", "LEVEL"
    )
    sleep: float = _setting("pause between steps", "TIME", 0, parse_duration)
    request_timeout: float | None = _setting(
        "the longest wait for a reply, or for its next piece", "TIME", parse=parse_duration
    )
    retries: Count = _setting("retries of a request that failed (default: 5)", "N", 5)
    live_prompt: bool = _setting("render the system prompt anew on every step", default=False)
    user_only: bool = _setting("send no system message", default=False)
    yes: bool = _setting("approve every action", default=False)
    deny_all: bool = _setting("deny every call that needs approval", default=False)
    read_only: bool | None = _setting("offer only the actions that are declared to change nothing")
    sandbox: bool = _setting(
        "confine actions to the working folder, with no network", default=False
    )
    assist: bool | None = _setting(
        "narrow a small model's choices after a slip (default: only for the embedded one)"
    )
    # With no help text it has no flag: it is a keyword in Python, and a key of a tasklet.
    model_options: dict[str, Any] = field(default_factory=dict, metadata={"parse": _require_json})

    def update(self, **given: Any) -> "Settings":
        """Returns a copy with the values that are not None. Raises `UsageError` for a wrong one."""
        from pydantic import TypeAdapter, ValidationError

        values = dict(vars(self))
        for name, value in given.items():
            if value is None:
                continue
            setting: Any = SETTINGS[name]
            try:
                if parse := setting.metadata["parse"]:
                    value = parse(value)
                values[name] = TypeAdapter(setting.type).validate_python(value)
            except ValueError as error:
                found = error.errors() if isinstance(error, ValidationError) else [{"msg": error}]
                cures = "; or ".join(str(problem["msg"]) for problem in found)
                raise UsageError(f"{flag_for(name)}: {cures}") from None
        if values["yes"] and values["deny_all"]:  # A new flag replaces the one that was stored.
            values |= {name: bool(given.get(name)) for name in ("yes", "deny_all")}
            if values["yes"] and values["deny_all"]:
                raise UsageError("--yes approves what --deny-all denies: pass one of them")
        return Settings(**values)


SETTINGS = {setting.name: setting for setting in fields(Settings)}


def flag_for(name: str) -> str:
    return f"--{name.replace('_', '-')}"
