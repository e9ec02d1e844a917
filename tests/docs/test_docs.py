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


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_its_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_whole_tasklets_are_valid(space, page):
    for example in re.findall(r"```yaml\n(system_prompt:.*?)```", page.read_text(), re.DOTALL):
        assert graph_nerve.load(space.write("task.yml", example)).warnings == ()
