"""How `--each`, `eval`, `read_file` and the index read a table."""

import json
import random
import zipfile
from datetime import datetime
from decimal import Decimal

import openpyxl
import pytest
from openpyxl.comments import Comment
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from graph_nerve.documents.tables.workbook import open_workbook
from tests.support import DONE, everything

DAY = datetime(2026, 3, 1, 13, 30)


def workbook(*lines, formats=()):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    for address, code in dict(formats).items():
        book.active[address].number_format = code
    return book


def rewrite(path, old, new):
    """Changes the first sheet's XML, to make what other programs write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    parts["xl/worksheets/sheet1.xml"] = parts["xl/worksheets/sheet1.xml"].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data)


def each(space, source, *flags, **keys):
    """Returns each row's goal, or None if it failed, and what was printed on stderr."""
    space.tasklet(using=["task"], prompt="<$WORD||none >", **keys)
    words = "-G", space.script(DONE), "--each", source, "--json", *flags
    printed = space.cli("run", "task.yml", *words)
    runs = printed.json if printed.out else []
    assert printed.code == (3 * any(run["status"] != "complete" for run in runs) if runs else 2)
    return [run["goal"][1:-2] if run["status"] == "complete" else None for run in runs], printed.err


def read(space, book=None):
    """Returns the lines that `read_file` gives for the first sheet."""
    if book:
        book.save("book.xlsx")
    space.tasklet(using=["task", "filesystem"])
    return space.play({"read_file": "book.xlsx"}, DONE).outputs[0].splitlines()[1:]


@pytest.mark.parametrize(
    ("text", "words", "said"),
    [
        ("word,\na\nb\nWord,a note\nc\n", ["a", "b", "Word", "c"], "column B"),
        ("word\n1,5\n", ["1,5"], ""),
        ('word,n\r\n"a\r\nb",1\r\n', ["a\r\nb"], ""),
        ("Orders\n\nn;Word\n1;a\n2\n", ["a", "none"], "row 3 is taken as the header"),
        ("word,n\na,1\nb,2,3\nc,4\n", ["a", None, "c"], "rows.csv:3: row 3 has more cells"),
        ('word,n\n"a"b,1\nc,2\n', [None, "c"], "check its quotes"),
        ('word,n\na,1\n"b,2\nc,3\n', [], "row 3 is not CSV"),
        ("n,word\n1,5\nTotal,6\n", ["5", "6"], "rows.csv:3: this looks like a total"),
    ],
)
def test_no_row_is_lost_or_changed_in_silence(space, text, words, said):
    found, errors = each(space, space.write("rows.csv", text.encode()).name)
    assert (found, said in errors) == (words, True)


def test_rows_of_only_separators_and_spaces_are_no_rows(space):
    """As in https://github.com/OpenDataServices/flatten-tool/issues/186."""
    assert each(space, space.write("rows.csv", b"word,n\na,1\n,\n ,\n"))[0] == ["a"]


def test_an_encoding_is_named_and_not_guessed(space):
    file = space.write("rows.csv", "word\ncafé\n".encode("cp1252"))
    words, errors = each(space, file)
    assert (words, "line 2 is not UTF-8" in errors, "--encoding" in errors) == ([], True, True)
    assert each(space, file, "--encoding", "cp1252")[0] == ["café"]
    assert each(space, space.write("rows.tsv", "n\tword\n1\tcafé\n".encode("utf-16")))[0] == [
        "café"
    ]


def test_a_key_that_a_line_lacks_is_blank(space, monkeypatch):
    monkeypatch.setenv("WORD", "the operator's")
    file = space.write("rows.jsonl", '{"n": 1}\n{"word": "a"}\n[1]\n')
    assert each(space, file)[0] == ["none", "a", None]


def test_a_secret_in_the_wrong_column_stays_out_of_the_results(space):
    file = space.write("rows.csv", "word,token,n\na,hunter11,1\nb,c,hunter22,2\n")
    assert each(space, file, "-o", "out.csv", secrets=["TOKEN"])[0] == ["a", None]
    assert "hunter" not in space.read("out.csv")


def test_too_many_rows_are_refused(space):
    words, errors = each(space, space.write("rows.csv", b"word\n" + b"a\n" * 100_001))
    assert (words, "more than 100,000 rows" in errors) == ([], True)


def test_a_sheet_is_chosen_by_name(space):
    book = workbook(["word"], ["first"])
    for line in (["word"], ["second"]):
        (book["March"] if "March" in book else book.create_sheet("March")).append(line)
    book.save("book.xlsx")
    words, errors = each(space, "book.xlsx")
    assert (words, "'Sheet', 'March' all have the columns" in errors) == ([], True)
    assert each(space, "book.xlsx", "--sheet", "march")[0] == ["second"]
    assert "no sheet 'May'" in each(space, "book.xlsx", "--sheet", "May")[1]


def test_the_sheet_that_has_the_columns_is_read(space):
    book = workbook(["About this file"])
    rows = book.create_sheet("Rows")
    for line in (["word"], ["second"]):
        rows.append(line)
    book.save("book.xlsx")
    words, errors = each(space, "book.xlsx")
    assert (words, "sheet 'Rows' is read, and not 'Sheet'" in errors) == (["second"], True)


def test_eval_reads_a_workbook_and_stops_at_a_bad_row(space):
    space.tasklet(using=["task"], prompt="Say $WORD")
    workbook(["Cases"], [], ["$WORD", "contains"], ["a", 501], formats={"B4": "00000"}).save(
        "a.xlsx"
    )
    flags = "-T", "task.yml", "-G", space.script({"task_complete": "501"}), "--json"
    printed = space.cli("eval", "a.xlsx", *flags)
    assert "00501" in json.dumps(printed.json["trials"][0]["problems"])
    assert "row 3 is taken as the header" in printed.err
    printed = space.cli("eval", space.write("b.csv", "$WORD,contains\na,b,c\n").name, *flags)
    assert (printed.code, "b.csv:2" in printed.err) == (2, True)


def test_a_code_keeps_the_zeros_that_its_format_shows(space):
    """As in https://github.com/tidyverse/readxl/issues/389."""
    assert read(space, workbook([123], formats={"A1": "0000000"})) == ["0000123"]


def test_a_workbook_may_count_its_days_from_1904(space):
    """As in https://github.com/catamphetamine/read-excel-file/issues/3."""
    book = workbook([DAY, 1.5], formats={"A1": "m/d/yy h:mm", "B1": "[h]:mm"})
    book.epoch = CALENDAR_MAC_1904
    assert read(space, book) == ["2026-03-01 13:30,36:00"]


def test_a_strict_workbook_stores_dates_as_text(space):
    """As in https://github.com/exceljs/exceljs/pull/2702."""
    book = workbook([datetime(2026, 3, 1)])
    book.iso_dates = True
    assert read(space, book) == ["2026-03-01"]


def test_cells_are_read_as_they_are_shown(space):
    cases = [
        (0.125, "0.0%", "12.5%"),
        (2.675, "0.00", "2.68"),
        (0.1 + 0.2, "General", "0.3"),
        (-1234.5, "$#,##0.00;[Red]($#,##0.00)", "($1,234.50)"),
        (-1234.5, "#,##0.00\\ [$€-407]", "-1,234.50 €"),
        (-0.001, "0.00", "0.00"),
        (0, '_(* #,##0_);_(* (#,##0);_(* "-"_);_(@_)', "-"),
        (2_500_000, '0.0,,"M"', "2.5M"),
        (5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"),
        (99999, "0.00E+00", "1.00E+05"),
        (1.75, "# ?/?", "1 3/4"),
        (7, ";;;", "7"),
        (7, "@", "7"),
        (1e12, "d mmm yyyy", "1000000000000"),
        (-0.25, "[h]:mm", "-6:00"),
        (DAY, "dddd, mmmm d, yyyy h:mm AM/PM", "Sunday, March 1, 2026 1:30 PM"),
        (DAY, "dd.mm.yy", "2026-03-01"),
        (DAY, "mm:ss.0", "30:00.0"),
    ]
    formats = {f"A{n}": code for n, (_, code, _) in enumerate(cases, 1)}
    lines = read(space, workbook(*([case[0]] for case in cases), formats=formats))
    assert [line.strip('"') for line in lines] == [shown for *_, shown in cases]


def test_any_format_gives_some_text_and_decimals_are_exact(space):
    chance = random.Random(1)
    pieces = [*'0#?.,%/;@ "\\_*[]ymdhs', "E+", "[h]", "[>1]", "[=<.]", "General", "AM/PM"]
    cents = [chance.randint(-(10**9), 10**9) for _ in range(500)]
    formats = {f"A{n}": "#,##0.00" for n in range(1, 501)}
    for n in range(1, 501):
        formats[f"B{n}"] = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
    workbook(*([n / 100, n / 10**6] for n in cents), formats=formats).save("book.xlsx")
    with (space.folder / "book.xlsx").open("rb") as file, open_workbook(file) as [sheet]:
        rows = [cells for _, cells in sheet.records()]
    assert [first for first, _ in rows] == [f"{Decimal(n) / 100:,.2f}" for n in cents]


def test_a_numeric_input_takes_the_stored_number_and_results_keep_its_format(space):
    lines = ["word", "zip", "day"], [1200.5, 501, DAY]
    workbook(*lines, formats={"A2": "$#,##0", "B2": "00000", "C2": "d mmm yyyy"}).save("book.xlsx")
    assert each(space, "book.xlsx")[0] == ["$1,201"]
    inputs = {"WORD": {"type": "number"}}
    assert each(space, "book.xlsx", "-o", "out.xlsx", inputs=inputs)[0] == ["1200.5"]
    cells = openpyxl.load_workbook("out.xlsx").active[2][:3]
    assert [cell.value for cell in cells] == [1200.5, "00501", DAY]
    assert cells[0].number_format == "$#,##0"


def test_what_the_cells_do_not_show_is_told(space):
    book = workbook(["team", "word"], ["red", "a"], [None, "=1+1"])
    book.active.merge_cells("A2:A3")
    book.active["B2"].comment = Comment("Check this", "Ada")
    book.active.oddFooter.center.text = "Draft"
    book.active.column_dimensions["A"].hidden = True
    lines = read(space, book)
    assert lines[:3] == ["team,word", "red,a", "red,[no saved value: =1+1]"]
    notes = "comment on B2: Check this", "footer: Draft", "hidden columns are read too: A"
    words, errors = each(space, "book.xlsx")
    assert all(note in "".join(lines) and note in errors for note in notes)
    assert (words, "has no saved value" in errors) == (["a", None], True)


def test_an_empty_cell_in_the_last_column_costs_nothing(space):
    workbook(*[["a"]] * 3).save("book.xlsx")
    rewrite("book.xlsx", b"</row>", b'<c r="XFD1" s="0"/></row>')
    assert read(space) == ["a"] * 3


def test_a_damaged_workbook_is_named(space):
    workbook(["word"], ["a"]).save("book.xlsx")
    rewrite("book.xlsx", b"</sheetData>", b"")
    words, errors = each(space, "book.xlsx")
    assert (words, "book.xlsx: it is damaged" in errors) == ([], True)


def test_the_index_finds_the_header_of_each_table_in_a_report(space, index):
    first = ["Sales", "2026"], [], ["City", "Units", "Share"], ["Oslo", 4, 0.5], ["Rome", 4, 0.5]
    second = [], ["Staff"], ["Name", "Age"], ["Ada", 36]
    (space.folder / "docs").mkdir()
    workbook(*first, *second, formats={"C4": "0%"}).save("docs/report.xlsx")
    found = str(everything(index()))
    assert r"City: Oslo\nUnits: 4\nShare: 50%" in found and r"Name: Ada\nAge: 36" in found
