"""The page of `gateway inspect`, in Chromium."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from gateway.telemetry.trace_file import older_half
from tests.inspector.traffic import IDS, MARKUP, assistant, user


def row(page, text):
    return page.locator(".row", has_text=text)


def card(page, title):
    return page.get_by_role("region", name=title)


def test_a_browser_without_the_token_is_refused(browser, address):
    with browser.new_page() as page:
        assert page.goto(address.rsplit("/", 2)[0]).status == 403


def test_a_request_shows_what_the_model_saw_and_wrote(page):
    row(page, "Lima").click()
    expect(card(page, "What happened")).to_contain_text("Repaired: the model wrote arguments")
    expect(page.locator(".reply .reasoning .text")).to_have_text("I need the forecast.")
    expect(page.locator(".reply .call pre")).to_have_text('{"city": "Lima"}')
    expect(card(page, "Raw output")).to_contain_text('{"city": "Lima",}')
    expect(card(page, "Raw output").locator("pre .control").last).to_have_text("<|endofturn|>")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("() => { window.setTimeout = () => {}; }")  # or "Copied" may be gone before it is looked for
    page.get_by_role("button", name="Copy as curl").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert "Will it rain in Lima?" in page.evaluate("navigator.clipboard.readText()")

    row(page, "How do I get there?").click()
    expect(card(page, "previous turn")).to_contain_text("Cache miss")
    expect(page.locator(".new mark")).to_contain_text("10 o'clock")
    card(page, "previous turn").get_by_role("link").click()
    page.reload()
    expect(card(page, "Sampling")).to_contain_text("From the requesttemperature1.9")
    expect(card(page, "previous turn")).to_contain_text("only adds")


def test_all_traced_text_stays_text(page):
    for place in (".row", ".message", ".reply", ".events"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    prompt = card(page, "Rendered prompt")
    expect(prompt).to_contain_text(r"<|im_end|> \u001b[2J\u009b\u202e")
    turns = 3  # the list of tools, the system's and the user's, in which the marker is only text
    assert prompt.locator(".control").all_inner_texts() == ["<|im_start|>", "<|im_end|>"] * turns + ["<|im_start|>"]
    assert page.evaluate("[window.ran, document.querySelectorAll('main img, main script').length]") == [None, 0]


def test_filters_and_the_summary_lead_to_requests(page):
    rows = page.locator(".row")
    expect(page.locator(".row.spoilt, .row.failed")).to_have_count(4)
    page.get_by_role("searchbox").fill("tromsø")
    expect(rows).to_have_count(2)
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Until").fill("noon")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("is not a time")
    page.get_by_label("Until").fill("2020-01-01")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No request fits")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    page.locator("[name=key]").select_option("research")
    expect(rows).to_have_count(2)
    page.get_by_role("link", name="Summary").click()
    expect(page.locator(".tile.spoilt")).to_contain_text("100% of requests")
    card(page, "Stayed spoilt").get_by_role("link", name="length").click()
    expect(rows).to_contain_text(["A story."])
    expect(rows).to_have_count(1)


def test_a_time_is_read_in_the_browsers_zone(page, browser, address, lines):
    first = datetime.fromisoformat(json.loads(lines[0])["time"]).astimezone(ZoneInfo("Pacific/Honolulu"))
    with browser.new_page(timezone_id="Pacific/Honolulu") as abroad:
        abroad.goto(address)
        abroad.wait_for_selector("#detail h2")  # opening the newest request fills in the form anew
        abroad.get_by_label("Until").fill("2020-01-01")
        abroad.keyboard.press("Enter")
        expect(abroad.get_by_text("No request fits")).to_be_visible()
        abroad.get_by_label("Until").fill(f"{first:%Y-%m-%d %I:%M %p}")
        abroad.keyboard.press("Enter")
        expect(abroad.locator(".row").first).to_be_visible()


def test_the_list_follows_the_file(page, followed, lines):
    rows = page.locator(".row")
    followed.write_bytes(lines[0][:50])
    expect(page.get_by_text("No requests yet")).to_be_visible()
    with followed.open("ab") as file:
        file.write(lines[0][50:])
    row(page, "Oslo").focus()
    followed.rename(older_half(followed))
    followed.write_bytes(lines[1] * 150)
    expect(rows).to_have_count(100)
    page.get_by_role("button", name="Show older").click()
    expect(rows).to_have_count(151)
    expect(page.get_by_role("status", include_hidden=True)).to_be_empty()
    older_half(followed).unlink()


def test_a_long_request_is_folded_and_loses_nothing(page, followed, lines):
    entry = json.loads(lines[1])
    entry["prompt"], entry["prompt_markers"] = "start" + "😀" * 5000 + "end", [[0, 5]]
    entry["request"]["messages"] = [user("Again?"), assistant("Yes.")] * 50 + [user("At length?")]
    followed.write_text(json.dumps(entry, separators=(",", ":")) + "\n")
    row(page, "At length?").click()
    expect(page.locator(".message:not(.reply)")).to_have_count(7)
    page.get_by_role("button", name="Show 94 earlier messages").click()
    expect(page.locator(".message:not(.reply)")).to_have_count(101)
    card(page, "Rendered prompt").get_by_role("button").click()
    texts = card(page, "Rendered prompt").locator("pre > span").evaluate_all("all => all.map(each => each.textContent)")
    assert (len(texts), "".join(texts)) == (2, entry["prompt"])


def test_the_keyboard_is_enough(page):
    for key in "jjk":
        page.keyboard.press(key)
    expect(page.locator("#detail")).to_contain_text("Three and three?")
    page.keyboard.press("/")
    page.keyboard.type("quito")
    expect(page.locator(".row")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(card(page, "What happened")).to_contain_text("invalid_json")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Copy id")).to_be_focused()
    page.keyboard.press("Escape")
    expect(row(page, "Quito")).to_be_focused()


def test_a_narrow_dark_window_has_it_all(page):
    def overflows():
        return page.evaluate(
            "[...document.querySelectorAll('html, main > *')].some(e => e.scrollWidth > e.clientWidth)"
        )

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"))

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50 and not overflows()
    page.get_by_role("link", name="All requests").click()
    expect(page.locator(".row:visible")).to_have_count(len(IDS))
    assert not overflows()
    page.get_by_role("link", name="Summary").click()
    expect(card(page, "Use by model")).to_be_visible()
    assert not overflows()
    page.get_by_role("button", name="light and dark").click()
    assert brightness() > 200
