"""Importing an agent's folder: the converted files, and the others that they may need."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from graph_nerve.core.errors import UsageError
from graph_nerve.importer.agents import Converted, convert
from graph_nerve.importer.source import Gap, Source, find_file
from graph_nerve.machine.paths import expand_user
from graph_nerve.spec.document import Place

MAX_BYTES = 20_000_000
MAX_FILES = 2000
_CACHES = ("__pycache__", ".git", ".DS_Store")
_KEPT_EMPTY = ("using", "default", "tasks")
"""Keys for which an empty value differs from none."""


def import_agent(name: str, target: Path) -> tuple[Path, list[Gap]]:
    """Fills `target`, or leaves it as it was. Returns the file to run, and what differs."""
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise UsageError(f"{target} is there already: name a new or empty folder with -o")
        path = expand_user(name)
        file = find_file(path) or find_file(Path.home() / ".nerve/agents" / path)
        if not file:
            raise UsageError(f"{name}: found no agent.yml, task.yml or workflow.yml: name the file")
        parts = convert(file)
        _write(parts, _files_to_copy(parts), target)
    except OSError as error:
        raise UsageError(f"can't import {name}: {error.filename}: {error.strerror}") from None
    gaps = (gap for part in parts for gap in _sorted(part.source.gaps))
    return target / parts[0].file.name, list(dict.fromkeys(gaps))


def _sorted(gaps: list[Gap]) -> list[Gap]:
    return sorted(set(gaps), key=lambda gap: (gap.place.file, gap.place.line, gap.text))


def _files_to_copy(parts: list[Converted]) -> set[Path]:
    main = parts[0].source
    # A file with a name of its own may share its folder with anything, such as other agents.
    owners = [
        part.source for part in parts if part.source.file.stem in ("agent", "task", "workflow")
    ]
    files: set[Path] = set()
    room = MAX_BYTES
    found = (file for owner in owners for file in _walk(owner.file.parent, main))
    for group in (found, *(part.source.needed for part in parts)):
        for file in group:
            if file not in files:
                room -= file.stat().st_size
            files.add(file)
            if room < 0 or len(files) > MAX_FILES:
                raise UsageError(
                    f"the agent's folder passes the limit of 20 MB and {MAX_FILES:,} files at "
                    f"{file}: move large data out of it"
                )
    if main not in owners and any(part.source.needed for part in parts):
        main.changed(main.data.place, "only the files that it names are copied from its folder")
    files -= {part.source.file for part in parts}
    for file in files & {part.file for part in parts}:
        main.todo(Place(str(file)), "it is not copied, as a converted file takes its name")
    return files


def _walk(folder: Path, source: Source) -> Iterator[Path]:
    for path in sorted(entry for entry in folder.iterdir() if entry.name not in _CACHES):
        if path.is_symlink() or not (path.is_dir() or path.is_file()):
            source.todo(Place(str(path)), "it is not copied, as it is a link or a special file")
        elif path.name.startswith(".") or path.name == "node_modules" or _is_venv(path):
            source.changed(Place(str(path)), "it is not copied, as it is hidden or installed")
        elif path.is_dir():
            yield from _walk(path, source)
        else:
            yield path


def _is_venv(path: Path) -> bool:
    return (path / "pyvenv.cfg").exists()


def _write(parts: list[Converted], files: set[Path], target: Path) -> None:
    root = parts[0].source.file.parent
    target = target.resolve()
    texts = {file: text for part in parts for file, text in part.source.rewritten.items()}
    for source, file, content in parts:
        todo = (
            gap._replace(place=Place(os.path.relpath(gap.place.file, root), gap.place.line))
            for gap in _sorted(source.gaps)
            if gap.level == "todo"
        )
        texts[file] = format_yaml(content, map(str, todo))
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        draft = Path(scratch, "draft")
        for file in {*files, *texts}:
            copy = draft / file.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if file in texts:
                copy.write_text(texts[file], encoding="utf-8")
            else:
                shutil.copy(file, copy)
        if target.exists():  # It may be the shell's working folder, so it stays in place.
            shutil.copytree(draft, target, dirs_exist_ok=True)
        else:
            draft.rename(target)


class _Dumper(yaml.SafeDumper):
    """Indents lists, writes long texts as blocks, and uses no anchors."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        # PyYAML would give up on a block for a tab, or for a space at the end of a line.
        text = getattr(self.event, "value", "")
        if not all(char.isprintable() or char in "\n\t" for char in text):
            return '"'
        usual = str(super().choose_scalar_style())
        doubles_quotes = usual == "'" and "'" in text
        wants_block = doubles_quotes or "\n" in text
        if not wants_block or self.flow_level or self.simple_key_context:
            return usual
        if text[0].isspace() or text.endswith("\n\n"):
            return usual
        return "|"


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    is_short = all(isinstance(item, str) and item.isidentifier() for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(list, _represent_list)
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def _prune(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_prune, value))
    if not isinstance(value, dict):
        return value
    pruned = {}
    for key, item in value.items():
        if key in _KEPT_EMPTY:
            pruned[key] = item
        elif item not in (None, "", [], {}):
            pruned[key] = _prune(item)
    return pruned


def format_yaml(content: dict[str, Any], comments: Iterable[str]) -> str:
    """Returns the comments, and then the keys that hold something, with a blank line between."""
    blocks = ["".join(f"# {line}\n" for line in comments)]
    blocks += (
        yaml.dump({key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
        for key, value in _prune(content).items()
    )
    return "\n".join(filter(None, blocks))
