"""Office's shapes, tables, charts, diagrams and equations, which Word and PowerPoint share."""

from graph_nerve.documents.office_xml import (
    Member,
    Node,
    find,
    find_all,
    is_on,
    link_id,
    tag,
    value,
)
from graph_nerve.documents.parts import Cell, attempt, blocks, left_out, table

_FORMULAS = {
    "f": "\\frac{{{num}}}{{{den}}}",
    "sSup": "{e}^{{{sup}}}",
    "sSub": "{e}_{{{sub}}}",
    "sSubSup": "{e}_{{{sub}}}^{{{sup}}}",
    "sPre": "{{}}_{{{sub}}}^{{{sup}}}{e}",
    "limLow": "{e}_{{{lim}}}",
    "limUpp": "{e}^{{{lim}}}",
    "func": "{fName} {e}",
    "bar": "\\bar{{{e}}}",
}


def shapes(node: Node, member: Member) -> str:
    """Returns the text of everything that is drawn under `node`."""
    return blocks(attempt("shape", _shape, child, member) for child in node)


def _shape(node: Node, member: Member) -> str:
    match tag(node):
        case "AlternateContent":  # Several forms of one thing: take the first that has text.
            return next(filter(None, (shapes(form, member) for form in node)), "")
        case "sp":
            text = paragraphs(node, member)
            is_title = value(node, "nvSpPr/nvPr/ph", "type") in ("title", "ctrTitle")
            return f"# {text}" if is_title and text else text
        case "pic":
            return left_out("picture", value(node, ".//cNvPr", "descr"))
        case "graphicData":
            return graphic(node, member)
        case "contentPart":
            return left_out("ink")
    return shapes(node, member)


def graphic(node: Node, member: Member) -> str:
    """Returns the text of a `graphicData` element."""
    grid = find(node, "tbl")
    if grid is not None:
        return table([_cells(row, member) for row in find_all(grid, "tr")])
    chart = find(node, "chart")
    if chart is not None:
        return attempt("chart", _chart, member.follow(link_id(chart)))
    link = value(node, "relIds", "dm")
    if link:
        return blocks(["[diagram]", paragraphs(member.follow(link).root, member)])
    return left_out("object", value(node, ".//oleObj", "progId"))


def paragraphs(node: Node, member: Member) -> str:
    lines = (
        "  " * int(value(paragraph, "pPr", "lvl", "0")) + _inline(paragraph, member)
        for paragraph in find_all(node, ".//p")
    )
    return "\n".join(filter(str.strip, lines))


def _inline(node: Node, member: Member) -> str:
    match tag(node):
        case "t":
            return node.text or ""
        case "br":
            return "\n"
        case "oMath":
            return equation(node)
        case "AlternateContent":
            return _inline(node[0], member)
    text = "".join(_inline(child, member) for child in node)
    if value(node, "rPr", "baseline", "0")[0] not in "-0":  # It is raised, as a power is.
        text = f"^{text}"
    address = member.target(value(node, "rPr/hlinkClick", "id"))
    return f"[{text}]({address})" if address and address != text else text


def _cells(row: Node, member: Member) -> list[Cell]:
    return [
        Cell(paragraphs(cell, member), int(cell.get("gridSpan", 1)), int(cell.get("rowSpan", 1)))
        for cell in find_all(row, "tc")
        if not {cell.get("hMerge"), cell.get("vMerge")} & {"1", "true"}
    ]


def _chart(member: Member) -> str:
    rows = [[Cell("series"), Cell("category"), Cell("value")]]
    for series in find_all(member.root, ".//ser"):
        name = Cell(" ".join(piece.text or "" for piece in find_all(series, "tx//v")))
        labels = _points(series, "cat") or _points(series, "xVal")
        numbers = _points(series, "val") or _points(series, "yVal")
        rows += [[name, Cell(labels.get(index, "")), Cell(text)] for index, text in numbers.items()]
    titles = paragraphs(member.root, member)
    return blocks(["[chart]", titles, table(rows)]) if rows[1:] else left_out("chart", titles)


def _points(series: Node, kind: str) -> dict[str, str]:
    points: dict[str, str] = {}
    for point in find_all(series, f"{kind}//pt"):
        points.setdefault(point.get("idx"), point.findtext("{*}v", ""))
    return points


def equation(node: Node) -> str:
    """Writes an equation on one line, in a notation close to LaTeX."""
    return f"${_formula(node)}$"


def _formula(node: Node) -> str:
    if node is None or tag(node) in ("del", "moveFrom"):
        return ""
    name = tag(node)
    if name == "t":
        return node.text or ""
    inner = [(tag(child), _formula(child)) for child in node]
    named = dict.fromkeys(("e", "num", "den", "sub", "sup", "lim", "fName", "deg"), "")
    named.update(inner)
    items = [text for kind, text in inner if kind == "e"]
    options = find(node, f"{name}Pr")
    match name:
        case "f" if value(options, "type") == "noBar":
            return f"{{{named['num']} \\atop {named['den']}}}"
        case "nary":  # A sum, a product or an integral.
            limits = (("_", named["sub"]), ("^", named["sup"]))
            written = "".join(f"{sign}{{{text}}}" for sign, text in limits if text)
            return f"{value(options, 'chr', default='∫')}{written} {named['e']}"
        case "rad":
            degree = "" if is_on(options, "degHide") else named["deg"]
            command = f"\\sqrt[{degree}]" if degree else "\\sqrt"
            return f"{command}{{{named['e']}}}"
        case "d":  # Brackets.
            text = value(options, "sepChr", default="|").join(items)
            start = value(options, "begChr", default="(")
            return start + text + value(options, "endChr", default=")")
        case "acc":
            return named["e"] + value(options, "chr", default="\N{COMBINING CIRCUMFLEX ACCENT}")
        case "mr":  # A row of a matrix.
            return " & ".join(items)
        case "m" | "eqArr":
            return " \\\\ ".join(text for kind, text in inner if kind in ("mr", "e"))
    return (
        _FORMULAS[name].format(**named) if name in _FORMULAS else "".join(text for _, text in inner)
    )
