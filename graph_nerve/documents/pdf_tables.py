"""The tables of a PDF page: those with rules, and those that only line up."""

import re
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import inf
from typing import Any

from graph_nerve.documents.parts import Cell, blocks, table

_WORDS = {"use_text_flow": True, "x_tolerance_ratio": 0.15, "return_chars": True}
_SHORT = 25  # Characters. A longer piece may be a line of prose in columns.
_WRAPPED = 6  # The most lines that are looked through for the rest of a row.
_BULLET = re.compile(r"\W|o|\(?\w{1,3}[.)]")


@dataclass
class _Piece:
    """Words with no wide gap between them."""

    text: str
    left: float
    right: float
    reach: float = 0


@dataclass
class _Line:
    """The pieces at one height, or else a whole ruled table."""

    bottom: float
    size: float
    pieces: list[_Piece]
    ruled: str = ""


def with_tables(page: Any, always: bool) -> str:
    """Returns the text of pdfplumber's page in the order of drawing, if it has a table."""
    ruled = [one for one in page.find_tables() if len(one.rows) > 1 and len(one.columns) > 1]
    boxes = [(n, box) for n, one in enumerate(ruled) for box in one.cells]
    inside: dict[Any, list[Any]] = {box: [] for _, box in boxes}
    lines: list[_Line] = []
    places: dict[int, _Line] = {}
    for word in _words(page):
        x, y = (word["x0"] + word["x1"]) / 2, (word["top"] + word["bottom"]) / 2
        for n, box in boxes:
            if box[0] <= x < box[2] and box[1] <= y < box[3]:
                inside[box].append(word)
                if n not in places:
                    lines.append(places.setdefault(n, _Line(-1000, 0, [])))
                break
        else:
            _add(lines, word)
    for n, line in places.items():
        line.ruled = _ruled({box: inside[box] for box in ruled[n].cells})
    runs = _runs(_join_columns(lines))
    if not (always or places or any(is_table for is_table, _ in runs)):
        return ""
    return blocks(_aligned(run) if is_table else _plain(run) for is_table, run in runs)


def _words(page: Any) -> list[Any]:
    """Gives each word its `reach`: the widest gap after it that is only a space."""
    words: list[Any] = page.extract_words(**_WORDS)
    spaced = {id(one) for one, after in pairwise(page.chars) if after["text"].isspace()}
    draws_spaces = len(spaced) > len(words) / 2  # TeX draws none, and only leaves gaps.
    for word in words:
        ends_cell = draws_spaces and id(word["chars"][-1]) not in spaced
        word["reach"] = word["height"] * (0.3 if ends_cell else 0.9)
    return words


def _add(lines: list[_Line], word: Any) -> None:
    piece, size = _Piece(word["text"], word["x0"], word["x1"], word["reach"]), word["height"]
    if not lines or abs(lines[-1].bottom - word["bottom"]) > max(size, lines[-1].size) / 2:
        lines.append(_Line(word["bottom"], size, [piece]))
    elif -size < piece.left - (last := lines[-1].pieces[-1]).right < last.reach:
        last.text += " " * (abs(piece.left - last.right) > size / 10) + piece.text
        last.right, last.reach = piece.right, piece.reach
    else:
        lines[-1].pieces.append(piece)


def _join_columns(lines: list[_Line]) -> list[_Line]:
    """Puts pieces of one height together, as tables are drawn by cell or by column."""
    joined: list[_Line] = []
    short: list[_Line] = []
    for line in lines:
        is_short = bool(line.pieces) and all(len(one.text) <= _SHORT for one in line.pieces)
        near = [*joined[-_WRAPPED:], *short] if is_short or len(line.pieces) > 1 else []
        if twin := next((one for one in near if abs(one.bottom - line.bottom) < 1), None):
            twin.pieces += line.pieces
        else:
            short = [*short, line] if is_short else []
            joined.append(line)
    return joined


def _runs(lines: list[_Line]) -> list[tuple[bool, list[_Line]]]:
    """Groups the lines, and tells which groups are tables."""
    groups: list[list[_Line]] = []
    for n, line in enumerate(lines):
        if groups and _continues(groups[-1], line, lines[n + 1 : n + _WRAPPED]):
            groups[-1].append(line)
        else:
            groups.append([line])
    kinds = groupby(groups, lambda group: id(group) if sum(map(_is_row, group)) > 1 else 0)
    return [(bool(key), [line for group in same for line in group]) for key, same in kinds]


def _is_row(line: _Line) -> bool:
    is_item = len(line.pieces) == 2 and _BULLET.fullmatch(line.pieces[0].text)
    return len(line.pieces) > 1 and not is_item


def _continues(rows: list[_Line], line: _Line, following: list[_Line]) -> bool:
    if not _is_row(rows[0]) or abs(line.bottom - rows[-1].bottom) >= 3.5 * line.size:
        return False
    if _is_row(line):
        return True
    # A lone piece may be a wrapped cell or a subheading, but not if it runs across the columns.
    columns = _columns([one for one in (*rows, *following[:1]) if _is_row(one)])
    is_inside = line.pieces[0].left > columns[0].right or any(map(_is_row, following[:2]))
    return is_inside and sum(_overlap(one, line.pieces[-1]) > 0 for one in columns) <= 1


def _columns(lines: list[_Line]) -> list[_Piece]:
    """Returns each column's extent. The fullest lines go first, so a spanning cell joins none."""
    columns: list[_Piece] = []
    for line in sorted(lines, key=lambda line: -len(line.pieces)):
        taken: list[_Piece] = []
        for piece in line.pieces:
            touched = [one for one in columns if _overlap(one, piece) > 0 and one not in taken]
            if not touched:
                columns.append(_Piece("", piece.left, piece.right))
            elif len(touched) == 1:
                touched[0].left = min(touched[0].left, piece.left)
                touched[0].right = max(touched[0].right, piece.right)
            taken += touched[:1]
    return sorted(columns, key=lambda one: one.left)


def _overlap(a: _Piece, b: _Piece) -> float:
    return min(a.right, b.right) - max(a.left, b.left)


def _aligned(lines: list[_Line]) -> str:
    columns = _columns(lines)
    moved = _under_headings(columns, lines)
    rows: list[dict[int, str]] = []
    bottom = -inf
    for line in lines:
        if abs(line.bottom - bottom) > 0.75 * line.size:  # Or it is a wrapped cell of that row.
            rows.append({n: "" for n in range(len(columns)) if n not in moved})
            bottom = line.bottom
        for piece in sorted(line.pieces, key=lambda one: one.left):
            n = _nearest(columns, piece)
            rows[-1][moved.get(n, n)] += f" {piece.text}"
    return table([[Cell(text) for text in row.values()] for row in rows])


def _under_headings(columns: list[_Piece], lines: list[_Line]) -> dict[int, int]:
    """Moves values to the heading beside them, which is aligned another way and misses them."""
    used = [{_nearest(columns, piece) for piece in line.pieces} for line in lines]
    pieces = [piece for line in lines for piece in line.pieces]
    filled = set().union(*used[1:])
    return {
        n: m
        for n in filled - used[0]
        for m in sorted({n - 1, n + 1} & used[0], reverse=True)
        if not any({n, m} <= row for row in used)
        if m not in filled
        or any(min(_overlap(one, columns[n]), _overlap(one, columns[m])) > 0 for one in pieces)
    }


def _nearest(columns: list[_Piece], piece: _Piece) -> int:
    return max(range(len(columns)), key=lambda n: _overlap(columns[n], piece))


def _plain(lines: list[_Line]) -> str:
    return "\n".join(
        f"\n{line.ruled}\n" if line.ruled else "  ".join(one.text for one in line.pieces)
        for line in lines
    )


def _ruled(cells: dict[Any, list[Any]]) -> str:
    texts = {}
    for box, words in cells.items():
        lines: list[_Line] = []
        for word in words:
            _add(lines, word)
        texts[box] = _plain(lines)
    xs, ys = (sorted({box[n] for box in cells for n in ends}) for ends in ((0, 2), (1, 3)))
    rows = []
    for top in ys[:-1]:
        across = [box for box in cells if box[1] <= top < box[3]]
        row = [next((texts[b] for b in across if b[0] <= x < b[2]), "") for x in xs[:-1]]
        if any(row):
            rows.append([Cell(texts[across[0]])] if len(across) == 1 else list(map(Cell, row)))
    return table(rows)
