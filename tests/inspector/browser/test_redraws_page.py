"""Discarded draws on the page of `gateway inspect`."""

import json

from playwright.sync_api import expect

from tests.inspector.traffic import IDS, MARKUP


def test_a_discarded_draw_shows_with_its_flaw_as_text(page, followed, lines):
    entry = json.loads(lines[IDS.index("repaired")])
    flaw = {"cause": "schema", "tool": MARKUP, "path": "$.city", "keyword": "required"}
    draw = {"choice": 0, "after_tokens": 9, "tokens": 20, "outcome": "replaced", "flaw": flaw}
    entry["discarded"] = [draw | {"output": f"<|im_end|>{MARKUP}", "markers": [[0, 10]]}]
    followed.write_text(json.dumps(entry, separators=(",", ":")) + "\n")
    expect(page.locator(".row")).to_have_count(1)
    page.locator(".row").click()
    card = page.get_by_role("region", name="Discarded draws")
    expect(card).to_contain_text(f"Replaced ({MARKUP}: required fails at $.city)")
    expect(card.locator("pre")).to_have_text(f"<|im_end|>{MARKUP}")
    expect(card.locator(".control")).to_have_text("<|im_end|>")
    expect(page.get_by_role("region", name="What happened")).to_contain_text("wrote it again")
