"""The docs match the code, their links resolve and their example tasklets load."""

import re
import runpy
from pathlib import Path

import pytest

import graph_nerve
from graph_nerve.spec.namespaces import NAMESPACES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_up_to_date():
    for file, page in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert (ROOT / "docs" / file).read_text() == "\n".join(page()) + "\n", "run `make docs`"


def test_every_public_name_and_built_in_is_documented():
    python, tools = ((ROOT / "docs" / page).read_text() for page in ("python.md", "tools.md"))
    assert [name for name in graph_nerve.__all__ if f"`{name}" not in python] == []
    assert [n for names in NAMESPACES.values() for n in names if f"`{n}`" not in tools] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_whole_tasklets_are_valid(space, page):
    text = page.read_text()
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    for example in re.findall(r"```yaml\n(system_prompt:.*?)```", text, re.DOTALL):
        assert graph_nerve.load(space.write("task.yml", example)).warnings == ()
