"""The web page in real Chromium, from a `curl` to the effect. The runs are scripted."""

import json
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.live.servers import free_port, program
from tests.live.test_report import QUIET
from tests.support import DONE, action, notes, until, write
from tests.support.served import Served, add_token

pytestmark = pytest.mark.live
PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}


def test_a_run_from_curl_is_approved_on_a_phone_after_a_crash(space):
    send = action("send", "sh -c 'echo sent >> notes'", confirm=True)
    hooks = {"on_pause": "sh -c 'cat > event.new; mv event.new event'"}
    mail = write(space, "mail", send, replies=[{"send": None}, DONE], hooks=hooks)
    ci, ann, port = add_token(space, "ci"), add_token(space, "ann", "--approver"), free_port()
    first = Served(space, mail, port=port)
    try:
        curl = [program("curl"), "-fsS", "--noproxy", "*", "-H", f"Authorization: Bearer {ci}"]
        subprocess.run([*curl, "-d", '{"tasklet": "mail"}', f"{first.url}/runs"], check=True)
        until(lambda: (space.folder / "event").exists(), 60)
    finally:
        first.kill()
    link, faults = json.loads(space.read("event"))["link"], []

    with Served(space, mail, port=port) as served, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page = browser.new_page(**PHONE)
        page.on("request", lambda sent: sent.url.startswith(served.url) or faults.append(sent.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(link)
        page.get_by_label("Token").fill(ann)
        page.keyboard.press("Enter")
        expect(page.locator(".exact")).to_have_text("sh -c 'echo sent >> notes'", timeout=30_000)
        assert (page.url, notes(space)) == (link, [])
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.get_by_role("button", name="Approve").tap()
        expect(page.locator("h1 .badge")).to_have_text("complete", timeout=30_000)
        expect(page.locator("#timeline")).to_contain_text("by ann")
        browser.close()
    assert (notes(space), faults) == (["sent"], [])
