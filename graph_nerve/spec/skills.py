"""Finding skills: folders with a `SKILL.md`, in the Agent Skills format."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import decode_bytes
from graph_nerve.machine.paths import is_inside, real_path
from graph_nerve.spec import document

MAX_SKILLS, MAX_DESCRIPTION = 200, 1024
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_PLAIN_VALUE = re.compile(r"""^([\w-]+):[ \t]+([^\s>|"'].*(?:\n[ \t]+\S.*)*)""", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """A skill's name, description and file."""

    name: str
    description: str
    file: Path


def find_skills(folders: Iterable[Path], warn: Callable[[str], object]) -> dict[str, Skill]:
    """Returns the skills by name. Each folder is one skill, or holds several."""
    skills: dict[str, Skill] = {}
    for folder in folders:
        files = _manifests_in(folder, "") or _manifests_in(folder, "*/")
        if not files:
            raise TaskletError(f"{folder} has no SKILL.md, nor a folder with one: check its name")
        if len(skills) + len(files) > MAX_SKILLS:
            raise TaskletError(f"{folder}: there are more than {MAX_SKILLS} skills: name fewer")
        for file in files:
            try:
                skill = _read_skill(real_path(file.parent) / file.name, warn)
            except TaskletError as error:
                warn(f"{error}; this skill is left out")
                continue
            first = skills.setdefault(skill.name, skill)
            if first != skill:
                warn(f"{file}:1: {first.file} is named '{skill.name}' too, and is used: rename one")
    return skills


def strip_front_matter(text: str) -> str:
    return _FRONT_MATTER.sub("", text).strip()


def _manifests_in(folder: Path, depth: str) -> list[Path]:
    with suppress(OSError):
        return sorted(path for path in folder.glob(f"{depth}*") if path.name.lower() == "skill.md")
    return []


def _read_skill(file: Path, warn: Callable[[str], object]) -> Skill:
    if not is_inside(real_path(file), [file.parent]):  # `read_skill` would refuse it.
        raise TaskletError(f"{file}:1: it links out of its folder: link the whole folder instead")
    text = decode_bytes(document.read_bytes(file), errors="replace")
    found = _FRONT_MATTER.match(text)
    header = ""
    if found:  # Empty lines before it keep the line numbers in messages right.
        header = "\n" * text.count("\n", 0, found.start(1)) + found[1]
    try:
        fields = document.parse(header, str(file)) if header.strip() else {}
    except TaskletError:
        # Many skills leave ': ' unquoted in their description, which other clients accept.
        fields = document.parse(_PLAIN_VALUE.sub(_quote, header), str(file))
        warn(f"{file}:1: its front matter is not valid YAML: put its description in quotes")
    fields = fields if isinstance(fields, dict) else {}
    texts = {
        key.lower(): " ".join(value.split())
        for key, value in fields.items()
        if isinstance(value, str)
    }
    description = texts.get("description")
    if not description:
        raise TaskletError(f"{file}:1: put 'name:' and 'description:' between two '---' lines")
    if len(description) > MAX_DESCRIPTION:
        warn(f"{file}:1: only {MAX_DESCRIPTION} characters of its description are used: shorten it")
    return Skill((texts.get("name") or file.parent.name)[:100], description[:MAX_DESCRIPTION], file)


def _quote(found: re.Match[str]) -> str:
    return "{}: '{}'".format(found[1], found[2].replace("'", "''"))
