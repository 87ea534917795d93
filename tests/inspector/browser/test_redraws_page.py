"""Discarded draws on the page of `gateway inspect`."""

import json

from playwright.sync_api import expect

from tests.inspector.browser.test_page import card, row
from tests.inspector.traffic import IDS, MARKUP


def test_a_redraw_leads_from_the_summary_to_the_discarded_draw(page):
    page.get_by_role("link", name="Summary").click()
    card(page, "Saved by the gateway").get_by_role("link", name="redrawn_schema").click()
    row(page, "Cusco").click()
    expect(card(page, "Discarded draws")).to_contain_text("broke its schema: required fails at $.city")
    expect(card(page, "Discarded draws").locator("pre")).to_contain_text('{"town": "Cusco"}')
    expect(page.locator(".reply .call pre")).to_have_text('{"city": "Cusco"}')
    expect(card(page, "Tokens")).to_contain_text("Discarded")


def test_a_discarded_draw_shows_with_its_flaw_as_text(page, followed, lines):
    entry = json.loads(lines[IDS.index("repaired")])
    flaw = {"cause": "schema", "tool": MARKUP, "path": "$.city", "keyword": "required"}
    draw = {"choice": 0, "after_tokens": 9, "tokens": 20, "outcome": "replaced", "flaw": flaw}
    entry["discarded"] = [draw | {"output": f"<|im_end|>{MARKUP}", "markers": [[0, 10]]}]
    followed.write_text(json.dumps(entry, separators=(",", ":")) + "\n")
    expect(page.locator(".row")).to_have_count(1)
    page.locator(".row").click()
    draws = card(page, "Discarded draws")
    expect(draws).to_contain_text(f"of {MARKUP} broke its schema: required fails at $.city")
    expect(draws.locator("pre")).to_have_text(f"<|im_end|>{MARKUP}")
    expect(draws.locator(".control")).to_have_text("<|im_end|>")
    expect(card(page, "What happened")).to_contain_text("wrote it again")
