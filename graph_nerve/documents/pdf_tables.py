"""The tables of a PDF page: those with rules, and those that only line up."""

import re
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Any

from graph_nerve.documents.parts import Cell, blocks, repeat_below, spread, table

_WORDS = {"use_text_flow": True, "x_tolerance_ratio": 0.15, "return_chars": True}
_SHORT = 25  # Characters. A longer piece may be a line of prose in columns.
_WRAPPED = 6  # The most lines that are looked through for the rest of a row.
_Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""
_BULLET = re.compile(r"\W|o|\(?\w{1,3}[.)]")


@dataclass
class _Piece:
    """Words with no wide gap between them."""

    text: str
    left: float
    right: float
    reach: float = 0
    """The widest gap after it that is only a space, and not a new cell."""


@dataclass
class _Line:
    """The pieces at one height, or else a whole ruled table."""

    bottom: float
    size: float
    pieces: list[_Piece]
    ruled: str = ""


def with_tables(page: Any, always: bool) -> str:
    """Returns the text of pdfplumber's page in the order of drawing.

    The text is empty if the page has no table, unless `always` is set.
    """
    ruled = [
        found for found in page.find_tables() if len(found.rows) > 1 and len(found.columns) > 1
    ]
    boxes = [(index, box) for index, found in enumerate(ruled) for box in found.cells]
    inside: dict[Any, list[Any]] = {box: [] for _, box in boxes}
    lines: list[_Line] = []
    places: dict[int, _Line] = {}  # The line that stands for each ruled table.
    for word in _words(page):
        x = (word["x0"] + word["x1"]) / 2
        y = (word["top"] + word["bottom"]) / 2
        for index, box in boxes:
            left, top, right, bottom = box
            if left <= x < right and top <= y < bottom:
                inside[box].append(word)
                if index not in places:
                    places[index] = _Line(-1000, 0, [])  # Off the page, so that no word joins it.
                    lines.append(places[index])
                break
        else:
            _add(lines, word)
    for index, line in places.items():
        line.ruled = _ruled({box: inside[box] for box in ruled[index].cells})
    runs = _runs(_join_columns(lines))
    if not (always or places or any(is_table for is_table, _ in runs)):
        return ""
    return blocks(_aligned(run) if is_table else _plain(run) for is_table, run in runs)


def _words(page: Any) -> list[Any]:
    """Gives each word its `reach`: the widest gap after it that is only a space."""
    words: list[Any] = page.extract_words(**_WORDS)
    spaced = {id(char) for char, after in pairwise(page.chars) if after["text"].isspace()}
    draws_spaces = len(spaced) > len(words) / 2  # TeX draws none, and only leaves gaps.
    for word in words:
        ends_cell = draws_spaces and id(word["chars"][-1]) not in spaced
        word["reach"] = word["height"] * (0.3 if ends_cell else 0.9)
    return words


def _add(lines: list[_Line], word: Any) -> None:
    """Adds a word to the last piece, or starts a new piece or line with it."""
    piece = _Piece(word["text"], word["x0"], word["x1"], word["reach"])
    size = word["height"]
    if not lines or abs(lines[-1].bottom - word["bottom"]) > max(size, lines[-1].size) / 2:
        lines.append(_Line(word["bottom"], size, [piece]))
        return
    last = lines[-1].pieces[-1]
    gap = piece.left - last.right
    if not -size < gap < last.reach:
        lines[-1].pieces.append(piece)
        return
    if abs(gap) > size / 10:
        last.text += " "
    last.text += piece.text
    last.right = piece.right
    last.reach = piece.reach


def _join_columns(lines: list[_Line]) -> list[_Line]:
    """Puts pieces of one height together, as tables are drawn by cell or by column."""
    joined: list[_Line] = []
    short: list[_Line] = []
    for line in lines:
        is_short = bool(line.pieces) and all(len(piece.text) <= _SHORT for piece in line.pieces)
        near = [*joined[-_WRAPPED:], *short] if is_short or len(line.pieces) > 1 else []
        twin = next((earlier for earlier in near if abs(earlier.bottom - line.bottom) < 1), None)
        if twin:
            twin.pieces += line.pieces
        else:
            short = [*short, line] if is_short else []
            joined.append(line)
    return joined


def _runs(lines: list[_Line]) -> list[tuple[bool, list[_Line]]]:
    """Groups the lines, and tells which groups are tables."""
    groups: list[list[_Line]] = []
    for index, line in enumerate(lines):
        if groups and _continues(groups[-1], line, lines[index + 1 : index + _WRAPPED]):
            groups[-1].append(line)
        else:
            groups.append([line])
    runs: list[tuple[bool, list[_Line]]] = []
    follows_prose = False
    for group in groups:
        is_table = sum(map(_is_row, group)) > 1
        if follows_prose and not is_table:
            runs[-1][1].extend(group)
        else:
            runs.append((is_table, group))
        follows_prose = not is_table
    return runs


def _is_row(line: _Line) -> bool:
    is_item = len(line.pieces) == 2 and _BULLET.fullmatch(line.pieces[0].text)
    return len(line.pieces) > 1 and not is_item


def _continues(rows: list[_Line], line: _Line, following: list[_Line]) -> bool:
    if not _is_row(rows[0]) or abs(line.bottom - rows[-1].bottom) >= 3.5 * line.size:
        return False
    if _is_row(line):
        return True
    # A lone piece may be a wrapped cell or a subheading, but not if it runs across the columns.
    columns = _columns([row for row in (*rows, *following[:1]) if _is_row(row)])
    is_inside = line.pieces[0].left > columns[0].right or any(map(_is_row, following[:2]))
    return is_inside and sum(_overlap(column, line.pieces[-1]) > 0 for column in columns) <= 1


def _columns(lines: list[_Line]) -> list[_Piece]:
    """Returns each column's extent. The fullest lines go first, so a spanning cell joins none."""
    columns: list[_Piece] = []
    for line in sorted(lines, key=lambda line: -len(line.pieces)):
        taken: list[_Piece] = []
        for piece in line.pieces:
            touched = [
                column for column in columns if _overlap(column, piece) > 0 and column not in taken
            ]
            if not touched:
                columns.append(_Piece("", piece.left, piece.right))
            elif len(touched) == 1:
                touched[0].left = min(touched[0].left, piece.left)
                touched[0].right = max(touched[0].right, piece.right)
            taken += touched[:1]
    return sorted(columns, key=lambda column: column.left)


def _overlap(first: _Piece, second: _Piece) -> float:
    return min(first.right, second.right) - max(first.left, second.left)


def _aligned(lines: list[_Line]) -> str:
    columns = _columns(lines)
    if _is_prose(columns, lines):
        return blocks("\n".join(texts) for texts in _by_column(columns, lines))
    moved = _under_headings(columns, lines)
    rows: list[dict[int, str]] = []
    bottom = -inf
    for line in lines:
        if abs(line.bottom - bottom) > 0.75 * line.size:  # Or it is a wrapped cell of that row.
            rows.append({column: "" for column in range(len(columns)) if column not in moved})
            bottom = line.bottom
        for piece in sorted(line.pieces, key=lambda piece: piece.left):
            column = _nearest(columns, piece)
            rows[-1][moved.get(column, column)] += f" {piece.text}"
    return table([[Cell(text) for text in row.values()] for row in rows])


def _by_column(columns: list[_Piece], lines: list[_Line]) -> list[list[str]]:
    texts: list[list[str]] = [[] for _ in columns]
    for line in lines:
        for piece in line.pieces:
            texts[_nearest(columns, piece)].append(piece.text)
    return texts


def _is_prose(columns: list[_Piece], lines: list[_Line]) -> bool:
    """Checks for columns of prose that were drawn across: long lines that start in mid-sentence."""
    return len(lines) >= _WRAPPED and all(
        sum(len(text) > _SHORT and text[0].islower() for text in texts) > 0.6 * len(texts)
        for texts in _by_column(columns, lines)
    )


def _under_headings(columns: list[_Piece], lines: list[_Line]) -> dict[int, int]:
    """Maps each column with no heading to the neighbour that holds its heading.

    A heading that is aligned differently from its values may not overlap them.
    """
    used = [{_nearest(columns, piece) for piece in line.pieces} for line in lines]
    pieces = [piece for line in lines for piece in line.pieces]
    headed = used[0]
    filled = set().union(*used[1:])
    moved = {}
    for column in filled - headed:
        for neighbour in sorted({column - 1, column + 1} & headed, reverse=True):
            if any({column, neighbour} <= row for row in used):
                continue
            is_bridged = any(
                _overlap(piece, columns[column]) > 0 and _overlap(piece, columns[neighbour]) > 0
                for piece in pieces
            )
            if neighbour not in filled or is_bridged:
                moved[column] = neighbour
    return moved


def _nearest(columns: list[_Piece], piece: _Piece) -> int:
    return max(range(len(columns)), key=lambda index: _overlap(columns[index], piece))


def _plain(lines: list[_Line]) -> str:
    return "\n".join(
        f"\n{line.ruled}\n" if line.ruled else "  ".join(piece.text for piece in line.pieces)
        for line in lines
    )


def _ruled(cells: dict[_Box, list[Any]]) -> str:
    """Writes a ruled table, from the words in each box."""
    xs = sorted({x for left, _, right, _ in cells for x in (left, right)})
    texts = _box_texts(cells, xs)
    ys = sorted({y for _, top, _, bottom in texts for y in (top, bottom)})
    rows = []
    for top in ys[:-1]:
        across = [box for box in texts if box[1] <= top < box[3]]
        row = ["" for _ in xs[:-1]]
        for box in across:
            text = texts[box] if box[1] == top else repeat_below(texts[box])
            first, end = xs.index(box[0]), xs.index(box[2])
            if end - first == len(row):  # A title is written only once.
                row = [text]
                break
            row[first:end] = spread(text, end - first)
        if any(row):
            rows.append([Cell(text) for text in row])
    return table(rows)


def _box_texts(cells: dict[_Box, list[Any]], xs: list[float]) -> dict[_Box, str]:
    """Returns each box's text. A box whose words stand in several columns is cut up.

    Many tables have column rules only in their header, and the body just lines up with them.
    """
    columns = [_Piece("", left, right) for left, right in pairwise(xs)]
    lines = {box: _lines_of(words) for box, words in cells.items()}
    covered = {box: columns[xs.index(box[0]) : xs.index(box[2])] for box in cells}
    unruled = [box for box in cells if _has_columns(_by_height(lines[box]), covered[box])]
    texts: dict[_Box, str] = {}
    for box in cells:
        # A row with one value shows no columns by itself, so the rows like it decide.
        is_like_unruled = any((box[0], box[2]) == (other[0], other[2]) for other in unruled)
        if lines[box] and is_like_unruled:
            texts |= _cut_up(box, _by_height(lines[box]), covered[box])
        else:
            texts[box] = _plain(lines[box])
    return texts


def _lines_of(words: list[Any]) -> list[_Line]:
    lines: list[_Line] = []
    for word in words:
        _add(lines, word)
    return lines


def _by_height(lines: list[_Line]) -> list[_Line]:
    """Returns one line for each height, from the top, in whatever order they were drawn."""
    joined: list[_Line] = []
    for line in sorted(lines, key=lambda line: line.bottom):
        if not joined or line.bottom - joined[-1].bottom > line.size / 2:
            joined.append(_Line(line.bottom, line.size, []))
        joined[-1].pieces += line.pieces
    return joined


def _has_columns(lines: list[_Line], columns: list[_Piece]) -> bool:
    """Checks for a line whose pieces are in different columns, and cross no column's edge."""
    return any(
        len({_nearest(columns, piece) for piece in line.pieces}) > 1
        and all(
            sum(_overlap(column, piece) > line.size for column in columns) <= 1
            for piece in line.pieces
        )
        for line in lines
    )


def _cut_up(box: _Box, lines: list[_Line], columns: list[_Piece]) -> dict[_Box, str]:
    """Returns a box for each line and column."""
    ys = [box[1], *(line.bottom for line in lines[:-1]), box[3]]
    texts = {}
    for line, (top, bottom) in zip(lines, pairwise(ys), strict=True):
        for column, pieces in zip(columns, _by_column(columns, [line]), strict=True):
            texts[column.left, top, column.right, bottom] = " ".join(pieces)
    return texts
