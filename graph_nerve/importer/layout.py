"""Writing a tasklet as YAML that reads as if a person had written it."""

from collections.abc import Iterable
from typing import Any

import yaml

_KEPT_EMPTY = ("using", "default", "tasks")
"""Keys for which an empty value differs from none."""


class _Dumper(yaml.SafeDumper):
    """Indents lists, writes long texts as blocks, and uses no anchors."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        # PyYAML would give up on a block for a tab, or for a space at the end of a line.
        text = getattr(self.event, "value", "")
        if not all(one.isprintable() or one in "\n\t" for one in text):
            return '"'
        usual = str(super().choose_scalar_style())
        doubles_quotes = usual == "'" and "'" in text
        is_block = doubles_quotes or "\n" in text
        is_block = is_block and not text[0].isspace() and not text.endswith("\n\n")
        return "|" if is_block and not (self.flow_level or self.simple_key_context) else usual


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    is_short = all(isinstance(one, str) and one.isidentifier() for one in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(list, _represent_list)
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def _prune(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_prune, value))
    if not isinstance(value, dict):
        return value
    return {
        key: one if key in _KEPT_EMPTY else _prune(one)
        for key, one in value.items()
        if key in _KEPT_EMPTY or one not in (None, "", [], {})
    }


def format_yaml(content: dict[str, Any], comments: Iterable[str]) -> str:
    """Returns the comments, and then the keys that hold something, with a blank line between."""
    blocks = ["".join(f"# {line}\n" for line in comments)]
    blocks += (
        yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
        for key, value in _prune(content).items()
    )
    return "\n".join(filter(None, blocks))
