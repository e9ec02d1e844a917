"""Finding calls that are written as `<function=NAME><parameter=KEY>value</parameter></function>`.

Values stay text here. Checking a call gives them the types of the action's schema.
"""

import re
from collections.abc import Container

from graph_nerve.core.outcome import Call
from graph_nerve.models.replies import parse_arguments
from graph_nerve.prompt.formats.json_text import strip_reasoning

_FUNCTION = re.compile(r"""(<tool_call>\s*+)?<function=["']?([\w.-]++)["']?>""")
_PARAMETER = re.compile(r"""\s*+<parameter=["']?([^<>"'\n]++)["']?>""")
_END = re.compile(r"\s*+</(?:function|tool_call)>")
# A closing tag counts only before what may follow it, so a value can hold one.
_CLOSED = re.compile(r"</parameter>(?=\s*+(?:<parameter=|</function>|</tool_call>))")
_LEFT_OPEN = re.compile(r"(?<=\n)(?=<parameter=)|(?=</function>\s*+(?:</tool_call>|<function=|\Z))")


def calls_in(text: str, known: Container[str]) -> list[Call]:
    text, position, calls = strip_reasoning(text), 0, []
    while opening := _FUNCTION.search(text, position):
        name, position = opening[2], opening.end()
        if name not in known and not opening[1]:
            continue
        args = {}
        while parameter := _PARAMETER.match(text, position):
            closed = _CLOSED.search(text, parameter.end())
            left_open = _LEFT_OPEN.search(text, parameter.end())
            if not (ends := [end for end in (closed, left_open) if end]):
                break
            end = min(ends, key=lambda end: end.start())
            value, position = text[parameter.end() : end.start()], end.end()
            args[parameter[1]] = value.removeprefix("\n").removesuffix("\n")
        if _END.match(text, position):
            calls.append(Call(name=name, args=args))
            continue
        body, closing, _ = text[position:].partition("</function>")  # Llama writes JSON there.
        if closing and not args and (parsed := parse_arguments(body)) is not None:
            calls.append(Call(name=name, args=parsed))
            position += len(body)
        else:
            return [*calls, Call(name=name, args={}, problem="its tags are broken or not closed")]
    return calls
