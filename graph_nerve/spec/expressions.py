"""Expressions: Jinja's, in its sandbox. Only the author's text is ever evaluated."""

import re
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from functools import cache, lru_cache, wraps
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from graph_nerve.core.text import did_you_mean, shorten
from graph_nerve.spec.references import look_up

MAX_LENGTH = 10_000
_FALSE = ("", "false", "no", "off", "0")


class ExpressionError(ValueError):
    """An expression is malformed, or can't be evaluated."""


class _Text(str):
    """A text that counts as false if it says so, as variables and many results are only text."""

    def __bool__(self) -> bool:
        return self.strip().lower() not in _FALSE


class _Missing(StrictUndefined):
    """A name or a key that isn't there. Its message speaks of data, and not of Python's objects."""

    @property
    def _undefined_message(self) -> str:
        value, key = self._undefined_obj, self._undefined_name
        if isinstance(key, str) and not self._undefined_hint:
            if isinstance(value, dict):
                hint = did_you_mean(key, map(str, value)) if value else "the value has no keys"
                return f"there is no key '{key}': {hint}"
            if isinstance(value, str):
                return f"a text has no key '{key}': only data has keys, such as an 'output'"
        return super()._undefined_message


class _Method(StrictUndefined):
    """A method. It can only be called, so `order.items == []` is an error if there is no key."""


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with no way to make a huge value."""

    intercepted_binops = frozenset({"*", "**", "-"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefers a key to a method, so that `order.items` is the order's items."""
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)
        if isinstance(found, Undefined) or not callable(found):
            return found
        cause = f"'{argument}' gives a method and no data: check that the value has such a key"
        return _Method(cause, found)

    def call(self, context: Any, obj: Any, /, *args: Any, **keywords: Any) -> Any:
        method = obj._undefined_obj if isinstance(obj, _Method) else obj
        return super().call(context, method, *args, **keywords)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "-":
            return _subtract(left, right)
        if not all(isinstance(side, int | float) for side in (left, right)):
            raise TypeError(f"'{operator}' takes numbers: convert a text with | int or | float")
        return left * right if operator == "*" else float(left) ** right


def _subtract(left: Any, right: Any) -> Any:
    """Keeps the order in a difference of keys, as a set has another order in each process."""
    difference = left - right
    if isinstance(difference, set):
        return dict.fromkeys(key for key in left if key in difference).keys()
    return difference


@cache
def _sandbox() -> _Sandbox:
    sandbox = _Sandbox(undefined=_Missing, optimized=False)
    sandbox.globals = {"null": None, "range": sandbox.globals["range"]}
    del sandbox.filters["random"]  # A resumed run must get the same value.
    for name in ("select", "reject", "selectattr", "rejectattr", "map", "unique"):
        sandbox.filters[name] = _make_eager(sandbox.filters[name])
    return sandbox


def _make_eager(lazy: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a filter return a list, since a generator is true even if it yields nothing."""
    return wraps(lazy)(lambda *args, **keywords: list(lazy(*args, **keywords)))


@lru_cache(maxsize=1000)
def _compile(source: str) -> tuple[Callable[..., Any], frozenset[str]]:
    if len(source) > MAX_LENGTH:
        raise ExpressionError(f"it is over {MAX_LENGTH:,} characters: move it to a 'tool' stage")
    try:
        compiled = _sandbox().compile_expression(source, undefined_to_none=False)
        names = meta.find_undeclared_variables(_sandbox().parse(f"{{{{ {source} }}}}"))
    except TemplateSyntaxError as error:
        cure = "write one such as item.text, count > 3 or \"'some text'\""
        if re.search(r"\$\w|^\s*\{\{", source):
            cure = "write a name with no $ and no braces"
        raise ExpressionError(f"it is not an expression ({error.message}): {cure}") from None
    except (RecursionError, SyntaxError):
        raise ExpressionError("it is nested too deeply: simplify it") from None
    return compiled, frozenset(names)


def names_in(source: str) -> frozenset[str]:
    """Returns the names that the expression reads. Raises `ExpressionError` if it is malformed."""
    return _compile(source)[1]


def keys_in(source: str, name: str) -> set[str]:
    """Returns each KEY that a well-formed expression reads as `name.KEY`, but for methods."""
    tree = _sandbox().parse(f"{{{{ {source} }}}}")
    called = {id(call.node) for call in tree.find_all(nodes.Call)}
    read = (access for access in tree.find_all(nodes.Getattr) if id(access) not in called)
    return {access.attr for access in read if access.node == nodes.Name(name, "load")}


def evaluate(source: str, values: Mapping[str, Any]) -> Any:
    """Returns the expression's value as plain data, or raises `ExpressionError`."""
    compiled, names = _compile(source)
    known = {name.upper() for name in values} | {*values}  # As for `$NAME`, any case will do.
    try:
        return _to_plain(compiled({name: _wrap(look_up(name, values)) for name in names & known}))
    except Exception as error:  # A filter may raise anything on data that it doesn't expect.
        cause = shorten(str(error).replace("_Text", "str"), 200)
        if "not supported between" in cause and "'str'" in cause:
            cause += ": convert the text with | int or | float"
        raise ExpressionError(cause) from None


def is_true(value: Any) -> bool:
    return bool(_Text(value) if isinstance(value, str) else value)


def explain_unknown(name: str, known: list[str]) -> str:
    hint = f"{did_you_mean(name, known)} " if known else ""
    return f"{hint}(a variable is in capitals, and plain text in two pairs of quotes: \"'{name}'\")"


def _wrap(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _wrap(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_wrap, value))
    return _Text(value) if isinstance(value, str) else value


def _to_plain(value: Any) -> Any:
    if isinstance(value, Undefined | str):
        return str(value)  # An undefined name raises here.
    if isinstance(value, dict):
        return {str(key): _to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | Iterator | KeysView | ValuesView | ItemsView):
        return list(map(_to_plain, value))
    if not isinstance(value, int | float | None):
        raise TypeError("it gives a method and no data: check that the value has such a key")
    return value
