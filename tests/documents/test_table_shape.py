"""Headers and rows as people have them: which column sets a variable, and which row is no data."""

import csv
import io
import random
import zipfile
from datetime import datetime
from pathlib import Path

import pytest

from graph_nerve.core.errors import TaskletError
from graph_nerve.documents.tables.rows import variable_rows
from tests.documents.test_table_reader import read, rewrite, workbook
from tests.support import DONE


def test_a_date_in_another_calendar_is_read_as_an_iso_date(space):
    """As in https://github.com/andersnm/ExcelNumberFormat/issues/39."""
    codes = [
        r"[$-411]ge\.m\.d;@",
        '[$]ggge"年"m"月"d"日";@',
        "[$-404]e-m-d",
        "d/m/bbbb",
        "d mmmm bb",
        "B2d mmm yyyy",
        "[$-1060401]mm/yyyy",
        "[$-th-TH,107]d mmm yyyy",
        "ggge",
    ]
    formats = {f"A{number}": code for number, code in enumerate(codes, 1)}
    book = workbook(*[[datetime(2024, 5, 17)]] * len(codes), formats=formats)
    assert read(space, book) == ["2024-05-17"] * len(codes)


def skips(space, text, *wanted):
    """Returns what each row that is no data is, by its number."""
    file = Path("book.xlsx") if text is None else space.write("rows.csv", text.encode())
    rows = variable_rows(file, wanted or ["NAME", "AMOUNT"], [])
    return {row.place.line: row.skip for row in rows if row.skip}


PAID = "name,iban,amount\nAda,X1,120.50\nBo,X2,80\nCy,X3,45\n"
TOTAL, NOTE, RULE = "a total", "a note below the table", "a line of dashes or a fence"


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        (PAID + "合計,,245.50\n", {5: TOTAL}),
        (PAID + ",,$245.50\nPrepared by Dee\n", {5: TOTAL, 6: NOTE}),
        ("name;amount\nAda;1.200,50 €\nBo;80,00 €\nCy;-5,00 €\nSumme;1.275,50 €\n", {5: TOTAL}),
        (
            PAID + "Red total,,245.5\nDee,X4,10\nEd,X5,11.25\nBlue total,,21.25\nAll,,266.75\n",
            dict.fromkeys((5, 8, 9), TOTAL),
        ),
        (PAID + "name,iban,amount\nDee,X4,1\n", {5: "a repeated header"}),
        ("name,amount\n,EUR\nAda,1\nBo,5\n", {2: "a row of units"}),
        ("name,amount\n(text),[kg]\n---,---\nAda,1\n", {2: "a row of units", 3: RULE}),
        ("```csv\n" + PAID + "```\n", {6: RULE}),
        (PAID + "\nAll amounts are before tax\nAsk Dee\n", {6: NOTE, 7: NOTE}),
        ("id,name\n1,Ada\n2,Bo\nExported today\n", {4: NOTE}),
        ("team,name\nred,Ada\n\nSee Dee\n", {4: NOTE}),
        ("name,amount\nAda,100\nBo,200\nTotal,300\n", {4: TOTAL}),
        ("name,amount\nAda,1\nBo,2\nYhteensä:,3\n", {4: TOTAL}),
        ("name,amount\nAda,100\nTotal (EUR),100\n", {3: TOTAL}),
        ("name,iban,amount\nAda,X1,100\nBo,X2,200\nGesamt,2,300\n", {4: TOTAL}),
        ("name,n,amount\nAda,7,100\nBo,9,200\nTotal général,2 rows,300\n", {4: TOTAL}),
        ("name,amount\nAda,10\nBo,20\nSub-total,30\nCy,5\n合 计,35\n", {4: TOTAL, 6: TOTAL}),
        (PAID + "Red,,245.5\nDee,X4,10\nTotal,,255.5\n", {7: TOTAL}),
        # Ordinary rows.
        (PAID + "Dee,,245.50\n", {}),
        (PAID + "Cy,,245.50\n", {}),
        (PAID + ",X4,245.50\n", {}),
        ("name,note,amount\nAda,a,10\nBo,b,20\nCy,c,30\nDee,,60\n", {}),
        ("id,refund,amount\n1,partial,50\n2,total,50\n3,total,20\n", {}),
        ("name,amount\nAda,10\nBo,20\nCy,30\n", {}),
        ("name,amount\nAda,10\nBo,20\nCy,30\nDee,60\n", {}),
        ("name,iban,amount\nAda,X1,10\nBo,X2,20\nCy,,30\n", {}),
        (PAID + "Dee,X4,245.50\n", {}),
        (PAID + "Dee,,\n,X5,\n", {}),
        (PAID + "\nDee,,\n", {}),
        ("id,name,amount\n1,Ada,\n2,Bo,\n3,,\n", {}),
        ("name,amount\nAda,n/a\nBo,5\nTotal,7\n", {}),
        ("team,name\nred,Ada\n\nblue,\ngreen,Cy\n", {}),
        ("name\n-\n+\nAda\n\nA much longer name than any before it\n", {}),
    ],
)
def test_the_shape_tells_which_rows_are_no_data(space, text, skipped):
    assert skips(space, text) == skipped


def test_random_rows_with_blank_cells_are_all_data(space):
    chance = random.Random(3)
    for _ in range(300):
        lines = ["id,name,amount"]
        for number in range(1, chance.randint(2, 8)):
            name = chance.choice(["Ada", "Bo", "Total Oil", ""])
            lines.append(f"{number},{name},{chance.choice([10, 20, 30, 60, ''])}")
        assert skips(space, "\n".join(lines)) == {}, lines


def test_a_formula_that_sums_its_own_column_marks_a_total(space):
    lines = [["Ada", 1, "=SUM(B$2:B2)"], ["Bo", 2, "=SUM(A3:B3)"], ["Sum", "=SUM($B$2:$B$3)"]]
    workbook(["name", "amount", "so far"], *lines, ["All", "=SUBTOTAL(109,T[amount])"]).save(
        "book.xlsx"
    )
    assert skips(space, None) == {4: TOTAL, 5: TOTAL}


def variables(file, *wanted):
    return [row.variables for row in variable_rows(Path(file), wanted, [])]


def test_punctuation_and_units_in_a_header_do_not_count(space):
    header = "Ticket #,Customer (name),Amount €,Weight [kg],Prénom,E-mail"
    wanted = "TICKET", "CUSTOMER_NAME", "AMOUNT", "WEIGHT", "PRENOM", "EMAIL"
    file = space.write("rows.csv", f"Tickets\n{header}\na,b,c,d,e,f\n".encode())
    assert variables(file, *wanted) == [dict(zip(wanted, "abcdef", strict=True))]


def test_the_closest_header_takes_the_variable_and_a_tie_is_refused(space):
    file = space.write("rows.csv", "Ticket:,x\nTicket #,ticket,Net €,Net $\n1,a,2,3\n".encode())
    assert variables(file, "TICKET") == [{"TICKET": "a"}]
    with pytest.raises(TaskletError, match=r"'Net €' and 'Net \$' could each be \$NET"):
        variables(file, "NET")


def test_a_link_keeps_its_address(space):
    book = workbook(["doc"], ["Plan"], ["a@example.com"], ["=1"])
    book.active["A2"].hyperlink = "https://example.com/?a=1&b=2"
    book.active["A3"].hyperlink = "mailto:a@example.com"
    book.save("book.xlsx")
    formula = b'<c r="A4" t="str"><f>HYPERLINK("https://example.org","Map")</f><v>Map</v></c>'
    rewrite("book.xlsx", b"</sheetData>", b'<row r="5">' + formula + b"</row></sheetData>")
    lines = read(space)
    assert lines[1:3] == ["Plan (https://example.com/?a=1&b=2)", "a@example.com"]
    assert "Map (https://example.org)" in lines
    assert variables("book.xlsx", "DOC", "DOC_LINK")[:2] == [
        {"DOC": "Plan", "DOC_LINK": "https://example.com/?a=1&b=2"},
        {"DOC": "a@example.com"},
    ]


def test_a_small_workbook_that_repeats_a_huge_text_is_refused(space):
    workbook(["name"], ["x"]).save("book.xlsx")
    cells = b'<row><c t="s"><v>0</v></c></row>' * 400
    rewrite("book.xlsx", b"</sheetData>", cells + b"</sheetData>")
    with zipfile.ZipFile("book.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts["xl/sharedStrings.xml"] = b"<sst><si><t>" + b"a" * 5_000_000 + b"</t></si></sst>"
    link = b'<Relationship Id="s" Type="x/sharedStrings" Target="sharedStrings.xml"/></Rel'
    parts["xl/_rels/workbook.xml.rels"] = parts["xl/_rels/workbook.xml.rels"].replace(
        b"</Rel", link
    )
    with zipfile.ZipFile("book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    with pytest.raises(TaskletError, match="repeat over 100 MB of text"):
        variables("book.xlsx", "NAME")


def test_a_damaged_cell_fails_only_its_row(space):
    workbook(["name"], [7], ["Bo"]).save("book.xlsx")
    rewrite("book.xlsx", b't="n"><v>7<', b't="s"><v>999<')
    bad, good = variable_rows(Path("book.xlsx"), ["NAME"], [])
    assert ("damaged" in bad.problem, good.problem) == (True, None)


def test_a_huge_cell_or_a_very_wide_row_spoils_no_other(space):
    text = f"name,n\n{'a' * 10_000_001},1\nBo,2{',x' * 5000}\nCy,3\n"
    rows = list(variable_rows(space.write("rows.csv", text.encode()), ["NAME"], []))
    assert [bool(row.problem) for row in rows] == [True, True, False]
    assert list(rows[1].cells) == ["name", "n", "other cells"]
    assert rows[1].cells["other cells"].count('"x"') == 5000


def test_a_nul_fails_only_its_row(space):
    rows = variable_rows(space.write("rows.csv", b"name,n\nAda\0,1\nBo,2\n"), ["NAME"], [])
    assert [row.problem for row in rows] == ["row 2 holds a NUL character: remove it", None]


def test_eval_skips_what_a_batch_skips_and_refuses_a_misnamed_column(space, monkeypatch):
    monkeypatch.setenv("USER", "operator")
    space.tasklet(using=["task"], prompt="Greet $USER in $CITY")
    space.write("rows.csv", "username,city,right\nada,Oslo,hi\nusername,city,right\n")
    words = "eval", "rows.csv", "-T", "task.yml", "--expect", "result=right", "--json"
    words += "-G", space.script({"task_complete": "hi"})
    printed = space.cli(*words)
    assert (printed.code, "nothing reads 'username'" in printed.err) == (2, True)
    assert len(space.cli(*words, "-D", "USER=me").json["trials"]) == 1


def run_each(space, source, *flags, prompt="Greet $NAME"):
    space.tasklet(using=["task"], prompt=prompt)
    printed = space.cli("run", "task.yml", "-G", space.script(DONE), "--each", source, *flags)
    return printed, list(csv.DictReader(io.StringIO(printed.out)))


def test_a_row_that_a_filter_hides_is_skipped_unless_all_rows_are_asked_for(space):
    """As in https://github.com/SheetJS/sheetjs/issues/630."""
    book = workbook(["name", "team"], ["Ada", "red"], ["Bo", "blue"], ["Cy", "red"])
    book.active.auto_filter.ref = "A1:B4"
    book.active.row_dimensions[3].hidden = True
    book.save("book.xlsx")
    printed, results = run_each(space, "book.xlsx")
    assert [row["status"] for row in results] == ["complete", "skipped", "complete"]
    assert (printed.code, "hidden" in results[1]["reason"], results[1]["run_id"]) == (0, True, "")
    [line] = [line for line in printed.err.splitlines() if "--all-rows" in line]
    assert "row 3" in line and "hidden" in line
    _, results = run_each(space, "book.xlsx", "--all-rows")
    assert [row["status"] for row in results] == ["complete"] * 3


@pytest.mark.parametrize("header", ["username", "User ID", "login"])
def test_a_misnamed_column_never_lets_rows_act_on_the_operator(space, monkeypatch, header):
    monkeypatch.setenv("USER", "operator")
    space.write("rows.csv", f"{header},name\nada,Ada\n")
    printed, results = run_each(space, "rows.csv", prompt="Lock $USER for $NAME")
    assert (printed.code, results, f"nothing reads '{header}'" in printed.err) == (2, [], True)
    printed, _ = run_each(space, "rows.csv", "-D", "USER=me", prompt="Lock $USER for $NAME")
    assert printed.code == 0


def test_a_missing_variables_error_lists_the_columns(space):
    space.write("rows.csv", "name,Town\nAda,Oslo\n")
    for prompt in ("Greet $NAME in $CITY", "Visit $CITY"):
        printed, _ = run_each(space, "rows.csv", prompt=prompt)
        assert (printed.code, "columns are 'name', 'Town'" in printed.err) == (2, True)
