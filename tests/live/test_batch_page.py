"""A batch in real Chromium at a phone's width, from the upload to the workbook."""

import openpyxl
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live.servers import program
from tests.live.test_page import PHONE
from tests.live.test_report import QUIET
from tests.support import BOTH, action, write
from tests.support.served import Served, add_token

pytestmark = pytest.mark.live
PAY = 'until test -e go; do sleep 0.1; done; test ! -e "bad-$0" && printf "paid $0"'


@BOTH
def test_a_sheet_is_uploaded_watched_mended_and_downloaded(space):
    pay = action("pay", ["sh", "-c", PAY, "$WHO"], complete_task=True)
    replies = [{"pay": None}, {"task_impossible": "The bank said no."}]
    task = write(space, "pay", pay, replies=replies, inputs={"who": {"description": "The payee."}})
    names, book, faults = ["Ann", "Bo", "Zoë", "Cy", "Di"], openpyxl.Workbook(), []
    for cell in ["who", *names]:
        book.active.append([cell])
    book.save(space.folder / "May.xlsx")
    bad, token = space.write("bad-Zoë", ""), add_token(space, "ann")

    with Served(space, task) as served, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(**PHONE, timezone_id="Asia/Tokyo")
        page.on("request", lambda sent: sent.url.startswith(served.url) or faults.append(sent.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))

        def check_width():
            assert page.evaluate("document.documentElement.scrollWidth") == 375

        page.goto(f"{served.url}/sign-in?token={token}")
        check_width()
        page.get_by_role("link", name="pay").tap()
        page.get_by_label("Files").set_input_files(space.folder / "May.xlsx")
        check_width()
        page.get_by_role("button", name="Run each row").tap()
        expect(page.locator("#progress")).to_contain_text("4 running", timeout=30_000)
        check_width()
        space.write("go", "")
        expect(page.locator("#progress")).to_contain_text(
            "4 complete, 1 impossible", timeout=30_000
        )
        expect(page.locator("h1 .badge")).to_have_text("impossible", timeout=30_000)

        page.get_by_role("link", name="graph-nerve").tap()
        page.get_by_label("Search").fill("ZOË")
        page.get_by_label("Status").select_option(label="Didn't succeed")
        page.get_by_role("button", name="Find").tap()
        page.wait_for_url("**/?q=*")
        expect(page.locator("#list time")).not_to_contain_text("UTC")
        page.get_by_role("link", name="5 rows of May.xlsx").tap()
        expect(page.locator(".lines > li")).to_have_count(1)
        expect(page.locator(".lines")).to_contain_text("The bank said no.")
        check_width()
        bad.unlink()
        page.get_by_role("button", name="Redo 1 failed row").tap()
        expect(page.locator("#progress")).to_contain_text("5 complete", timeout=30_000)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the workbook").tap()
        assert download.value.suggested_filename == "May-results.xlsx"
        download.value.save_as(space.folder / "results.xlsx")

        page.goto(f"{served.url}/new/pay")
        page.get_by_label("who").fill("Eve")
        page.keyboard.press("Enter")
        expect(page.locator("#outcome")).to_contain_text("paid Eve", timeout=30_000)
        page.goto(served.url)
        check_width()
        browser.close()
    rows = list(openpyxl.load_workbook(space.folder / "results.xlsx").active.values)
    assert [row[:3] for row in rows[1:]] == [(name, "complete", f"paid {name}") for name in names]
    assert faults == []
