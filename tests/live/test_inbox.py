"""The inbox in real Chromium: it keeps still, and loses nothing that was typed."""

import random
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live.servers import program
from tests.live.test_report import QUIET
from tests.support import BOTH, DONE, action, notes, until, write
from tests.support.served import Served, add_token

pytestmark = pytest.mark.live
expect.set_options(timeout=30_000)


class Inbox:
    """A server whose runs each wait to note their own word, and an approver's browser."""

    def __init__(self, served, token, page):
        self.url, self.token, self.api, self.page = served.url, token, served.api(token), page

    def add(self, word):
        run_id = self.api.start("note", inputs={"word": word})
        self.api.reaches(run_id, "paused")
        return run_id

    def sign_in(self, page):
        page.goto(f"{self.url}/sign-in?token={self.token}")

    def card(self, word):
        return self.page.locator(".waits", has=self.page.locator(".exact", has_text=word))

    def refresh(self):
        """Coming back to the tab refreshes it, which spares the test the wait."""
        self.page.evaluate(
            """() => new Promise((done) => {
              document.addEventListener("refreshed", done, { once: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }).then(() => null)"""
        )


@contextmanager
def open_inbox(space):
    note = action("note", "sh -c 'echo $0 >> notes' $WORD", confirm=True)
    inputs = {"word": {"description": "A word."}}
    tasklet = write(space, "note", note, replies=[{"note": None}, DONE], inputs=inputs)
    token = add_token(space, "ann", "--approver")
    with Served(space, tasklet) as served, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_context(viewport={"width": 900, "height": 700}).new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        yield Inbox(served, token, page)
        browser.close()
    assert faults == []


@BOTH
def test_30_answers_land_on_the_cards_aimed_at_while_others_come_and_go(space):
    """https://github.com/EdanStarfire/claudecode_webui/issues/502"""
    chance = random.Random(35)
    with open_inbox(space) as inbox:
        page, ours, others = inbox.page, {}, []
        for number in range(30):
            if number % 5 == 0:
                others.append(inbox.add(f"other{number}"))
            ours[f"word{number:02}"] = inbox.add(f"word{number:02}")
        inbox.sign_in(page)
        expect(page.locator("h1")).to_contain_text("36")
        shown = [text.split()[-1] for text in page.locator(".exact").all_inner_texts()]
        assert [word for word in shown if word in ours] == list(ours)

        approved = []
        for turn, word in enumerate(chance.sample(list(ours), 30)):
            name = chance.choice(["Approve", "Approve", "Deny"])
            button = inbox.card(word).get_by_role("button", name=name, exact=True)
            button.hover()
            aim = button.bounding_box()
            if turn % 2:
                others.append(inbox.add(f"late{turn}"))
            else:
                inbox.api.post(f"/runs/{others.pop(0)}/cancel")
            inbox.refresh()
            assert button.bounding_box() == aim
            page.mouse.dblclick(aim["x"] + 20, aim["y"] + 20)
            mark = "Approved" if name == "Approve" else "Denied"
            expect(inbox.card(word).locator(".mark")).to_have_text(mark)
            if name == "Approve":
                approved.append(word)

        for run_id in ours.values():
            inbox.api.reaches(run_id, "complete")
        assert sorted(notes(space)) == sorted(approved)
        assert sorted(inbox.api.listed(status="paused")) == sorted(others)
        inbox.refresh()
        page.get_by_role("button", name="Clear answered").click()
        expect(page.locator(".waits")).to_have_count(len(others))


def test_a_refresh_keeps_the_text_the_caret_and_the_focus(space):
    """https://github.com/Mic92/nixbot/pull/129"""
    with open_inbox(space) as inbox:
        page, first = inbox.page, inbox.add("first")
        inbox.add("second")
        inbox.sign_in(page)
        reason = inbox.card("second").get_by_label("Reason to deny")
        reason.fill("not day")
        for _ in "day":
            page.keyboard.press("ArrowLeft")
        inbox.api.resume(first, approve=True, call="1.1")
        inbox.add("third")
        inbox.refresh()
        page.keyboard.type("to")
        assert reason.input_value() == "not today"
        expect(inbox.card("first").locator(".mark")).to_have_text("Approved by ann")
        page.reload()
        expect(reason).to_have_value("not today")
        expect(inbox.card("third").get_by_label("Reason to deny")).to_have_value("")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("**/sign-in")
        inbox.sign_in(page)
        expect(reason).to_have_value("")


def test_what_is_typed_outlasts_the_sign_in_and_a_silent_server(space):
    """https://github.com/patrick-steele-idem/morphdom/issues/134"""
    with open_inbox(space) as inbox:
        page, run_id = inbox.page, inbox.add("first")
        inbox.sign_in(page)
        form = page.context.new_page()
        form.goto(f"{inbox.url}/new/note")
        form.get_by_label("word").fill("typed")
        page.get_by_label("Reason to deny").fill("too early")
        page.context.clear_cookies()
        page.get_by_role("button", name="Deny").click()
        form.get_by_role("button", name="Start", exact=True).click()
        for tab in (page, form):
            expect(tab.locator("#signed-out")).to_be_visible()

        inbox.sign_in(page.context.new_page())
        page.get_by_role("button", name="Deny").click()
        inbox.api.reaches(run_id, "complete")
        assert "too early" in str(inbox.api.events(run_id))
        form.get_by_role("button", name="Start", exact=True).click()
        expect(form.locator(".exact")).to_contain_text("typed")

        page.route("**/*", lambda route: None)  # No request is ever answered.
        expect(page.locator("#offline")).to_be_visible()


@BOTH
def test_parallel_calls_stay_and_take_answers_while_the_first_runs(space):
    """https://github.com/arbiterForge/codeArbiter/issues/667"""
    slow = "sh -c 'echo $0 >> notes; while [ ! -e go ]; do sleep 0.1; done'"
    note = action("note", slow, "x", confirm=True, parallel=True)
    calls = [{"note": word} for word in ("first", "second", "third")]
    three = write(space, "three", note, replies=[calls, DONE])
    token = add_token(space, "ann", "--approver")
    with Served(space, three) as served, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        inbox = Inbox(served, token, browser.new_page())
        run_id = inbox.api.start("three")
        assert len(inbox.api.reaches(run_id, "paused")["approvals"]) == 3
        inbox.sign_in(inbox.page)
        inbox.card("third").get_by_label("Reason to deny").fill("enough")
        inbox.card("first").get_by_role("button", name="Approve", exact=True).click()
        until(lambda: notes(space) == ["first"])
        inbox.refresh()
        inbox.card("second").get_by_role("button", name="Approve", exact=True).click()
        inbox.card("third").get_by_role("button", name="Deny").click()
        expect(inbox.page.locator(".mark")).to_have_text(["Approved", "Approved", "Denied"])
        inbox.page.close()
        space.write("go", "")
        inbox.api.reaches(run_id, "complete")
        assert "enough" in str(inbox.api.events(run_id))
        browser.close()
    assert notes(space) == ["first", "second"]


def test_a_refused_form_keeps_its_text_and_its_files(space):
    chat = write(space, "chat", replies=[DONE, DONE, DONE])
    greet = write(space, "greet", replies=[DONE], inputs={"who": {}})
    token = add_token(space, "ann", "--approver")
    with Served(space, chat, greet) as served, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        inbox = Inbox(served, token, browser.new_page(timezone_id="Asia/Tokyo", locale="en-GB"))
        page, run_id = inbox.page, inbox.api.start("chat")
        started = inbox.api.reaches(run_id, "complete")["started"]
        inbox.sign_in(page)
        page.goto(f"{served.url}/page/{run_id}")
        local = datetime.fromtimestamp(started, timezone(timedelta(hours=9)))
        expect(page.locator("header time")).to_contain_text(f"{local:%H:%M}")
        expect(page.locator("#history time").first).to_have_text(f"{local:%H:%M:%S}")

        message = page.get_by_label("Follow-up message")
        message.fill("   ")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_role("alert")).to_contain_text("message is empty")
        assert message.input_value() == "   "
        message.fill("And then?")
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".dialogue")).to_contain_text("And then?")
        page.reload()
        expect(message).to_have_value("")

        page.goto(f"{served.url}/new/greet")
        page.get_by_label("Files").set_input_files(space.write("letter.txt", "Dear Bo"))
        page.get_by_role("button", name="Run each file").click()
        expect(page.get_by_role("alert")).to_contain_text("it has no who")
        page.get_by_label("who").fill("Bo")
        page.get_by_role("button", name="Run each file").click()
        expect(page.locator("#progress")).to_contain_text("1 complete")
        browser.close()
