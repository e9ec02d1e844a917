"""A web page as Markdown."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from bs4.element import NavigableString
from markdownify import MarkdownConverter

from graph_nerve.documents.parts import Cell, blocks, left_out, note, table

_EMBEDDED = ("iframe", "object", "embed", "video", "audio", "canvas", "svg")
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_REFRESH = re.compile(r"""url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_MENUS = 'nav, [role="navigation"], [role="menubar"]'
_CONTENT = 'main, article, [role="main"]'
_MAX_MENU_LABELS = 100
_LINK_ESCAPES = str.maketrans({" ": "%20", "(": "%28", ")": "%29"})


def read_html(source: str, address: str = "", *, menus: bool = True) -> str:
    """Returns a page's text. Given the page's address, it makes each link a whole address."""
    page = BeautifulSoup(source, "lxml")
    title = page.head.title.extract().get_text().strip() if page.head and page.head.title else ""
    for unseen in page.select('script, style, template, svg[aria-hidden="true"]'):
        unseen.extract()
    if not menus:
        _leave_out_menus(page)
    if address:
        _complete_links(page, address)
    for tag in page.find_all(("img", "input", "select", "math", "sup", *_EMBEDDED))[::-1]:
        tag.replace_with(_stand_in(tag))
    hidden = [string for tag in page.find_all(_is_hidden) for string in tag.find_all(string=True)]
    for string in hidden:
        if string.parent and type(string) is NavigableString:  # Not a comment, nor marked already.
            string.replace_with(f" {note('hidden', string)} ")
    for link in page.select('a[href^="data:"], a[href^="javascript:"]'):
        link.unwrap()
    # Escapes would turn max_size into max\_size, for the model and for a search.
    writer = _Markdown(heading_style="atx", escape_underscores=False, escape_asterisks=False)
    text: str = writer.convert_soup(page).strip()
    return text if title in text else blocks([f"# {title}", text])


def _complete_links(page: BeautifulSoup, address: str) -> None:
    if base := page.select_one("base[href]"):
        address = _join_address(address, str(base["href"]))
    for refresh in page.select('meta[http-equiv="refresh" i][content]'):
        if target := _REFRESH.search(str(refresh["content"])):
            refresh.replace_with(note("it moves on to", _join_address(address, target[1])))
    for link in page.select("a[href]"):
        link["href"] = _join_address(address, str(link["href"])).translate(_LINK_ESCAPES)


def _join_address(base: str, reference: str) -> str:
    with suppress(ValueError):  # A malformed address stays as it was written.
        return urljoin(base, reference.strip())
    return reference


def _leave_out_menus(page: BeautifulSoup) -> None:
    """Puts a note in place of each menu, unless the page has nothing else."""
    in_content = {id(tag) for content in page.select(_CONTENT) for tag in content.select(_MENUS)}
    menus = [tag for tag in page.select(_MENUS) if id(tag) not in in_content and _is_menu(tag)]
    in_menus = {id(string) for menu in menus for string in menu.strings}
    if all(id(string) in in_menus for string in page.strings if string.strip()):
        return
    for menu in menus:
        menu.replace_with(f" {left_out('menu')} ")


def _is_menu(tag: Tag) -> bool:
    """Checks that an element has only links and short labels. One left open may hold the page."""
    if tag.select_one(f'{_CONTENT}, h1, p, table, pre, a[rel~="next"]'):
        return False
    labels = [string.strip() for string in tag.strings if not string.find_parent(("a", "button"))]
    return sum(map(len, labels)) <= _MAX_MENU_LABELS


def _is_hidden(tag: Tag) -> bool:
    """Checks for a hidden element. Its text is kept and marked, as a click may show it."""
    return tag.has_attr("hidden") or bool(_HIDING.search(str(tag.get("style", ""))))


def _stand_in(tag: Tag) -> str:
    """Returns the text that replaces an element which Markdown has no form for."""
    match tag.name, str(tag.get("type", "")).lower():
        case "img", _:
            return "" if tag.get("alt") == "" else left_out("picture", str(tag.get("alt", "")))
        case "input", "checkbox" | "radio":
            return "☒ " if tag.has_attr("checked") else "☐ "
        case "input", "hidden" | "password":
            return ""
        case "input", _:
            return f" {tag.get('value', '')} "
        case "select", _:
            chosen = tag.select("option[selected]") or tag.select("option")[:1]
            return f" {', '.join(option.get_text() for option in chosen)} "
        case "math", _:
            return f"${tag.get('alttext') or tag.get_text(' ', strip=True)}$"
        case "sup", _:
            return f"^{tag.get_text()}" if tag.get_text().strip() else ""
    return left_out(tag.name, tag.get_text(" ", strip=True))


class _Markdown(MarkdownConverter):
    """Markdownify, with tables that keep their columns."""

    def convert_td(self, el: Tag, text: str, parent_tags: Any) -> str:
        if not (el.find_parent("tr") and el.find_parent("table")):
            return f"{text} "
        el["data-text"] = text  # The table takes it from here.
        return ""

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: Any) -> str:
        return text

    def convert_table(self, el: Tag, text: str, parent_tags: Any) -> str:
        rows = _rows(el)
        texts = [cell.text for cells in rows for cell in cells]
        is_layout = len(texts) == 1 or el.get("role") == "presentation"
        content = texts if is_layout else [table(rows)]
        return f"\n\n{blocks([text, *content])}\n\n"


def _rows(element: Tag) -> list[list[Cell]]:
    """Returns a table's own rows, with its head first and its foot last."""
    order: dict[str, int] = {"thead": 0, "tfoot": 2}
    own = [row for row in element.find_all("tr") if row.find_parent("table") is element]
    groups: dict[int, list[list[Cell]]] = {}
    for row in sorted(own, key=lambda row: order.get(getattr(row.parent, "name", ""), 1)):
        tags = [tag for tag in row.find_all(("td", "th")) if tag.find_parent("tr") is row]
        groups.setdefault(id(row.parent), []).append([_cell(tag) for tag in tags])
    rows = []
    for group in groups.values():
        for position, cells in enumerate(group):
            # A span ends with its group of rows, and a span of 0 covers all that are left.
            left = len(group) - position
            rows.append([cell._replace(rows=min(cell.rows or left, left)) for cell in cells])
    return rows


def _cell(tag: Tag) -> Cell:
    return Cell(str(tag.get("data-text", "")), _span(tag, "colspan"), _span(tag, "rowspan"))


def _span(tag: Tag, attribute: str) -> int:
    found = re.match(r"\s*(\d{1,6})", str(tag.get(attribute)))
    return int(found[1]) if found else 1
