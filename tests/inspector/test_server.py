"""What the page is given. browser/ has the page itself."""

import json
import subprocess

import httpx
import pytest

from gateway.core.names import Change, Repair
from gateway.inspector.index import Index
from gateway.inspector.reading import Trace
from gateway.inspector.server import inspector
from gateway.inspector.wording import change_in_words, rescue_in_words
from gateway.telemetry.trace_file import older_half
from tests.apis import wire
from tests.inspector.test_commands import VERSION_1
from tests.inspector.traffic import HOSTILE, IDS
from tests.support.serving import serving


class Page:
    def __init__(self, path):
        self.index = Index(Trace(path))
        transport = httpx.ASGITransport(inspector(self.index, "secret"))
        self.http = httpx.AsyncClient(transport=transport, base_url="http://inspector/secret")

    async def get(self, path, **query):
        return (await self.http.get(f"/api/{path}", params=query)).raise_for_status().json()

    async def details(self, **query):
        rows = (await self.get("requests", **query))["rows"]
        return [await self.get(f"requests/{row['place']}") for row in reversed(rows)]

    async def ids(self, **query):
        return [detail["request_id"] for detail in await self.details(**query)]


@pytest.fixture
def page(trace):
    page = Page(trace)
    yield page
    page.index.trace.close()


async def test_nothing_is_served_without_the_token(page):
    for path in ("/", "/main.js", "/api/requests", "/secre/api/requests", "/secrets/", "/%C3%A9/"):
        response = await page.http.get(f"http://inspector{path}")
        assert (response.status_code, "secret" in response.text) == (403, False)
    assert "default-src 'none'" in (await page.http.get("/")).headers["content-security-policy"]


async def test_it_follows_the_file_whatever_happens_to_it(page, trace, lines):
    def append(data):
        with trace.open("ab") as file:
            file.write(data)

    assert await page.ids() == IDS
    trace.write_bytes(b"")
    assert await page.ids() == []
    append(lines[0] + lines[1][:100])
    assert await page.ids() == ["first"]
    append(lines[1][100:] + lines[2])
    trace.rename(older_half(trace))
    assert await page.ids(text="OSLO") == ["first", "second", "changed"]
    append(lines[3][:100] + lines[4] + b'{"trace_version":2,"time":7}\n')
    assert await page.ids() == ["first", "second", "changed", "unreadable"]
    assert (await page.get("state"))["damaged_lines"] == 1
    gone = (await page.get("requests"))["rows"][-1]["place"]
    trace.rename(older_half(trace))
    append(lines[5])
    assert await page.ids() == ["unreadable", "cut"]
    assert (await page.http.get(f"/api/requests/{gone}")).status_code == 404
    trace.write_bytes(lines[0] + lines[1])  # emptied, and longer than before when it is next read
    assert await page.ids() == ["unreadable", "first", "second"]
    append(b'{"trace_version":99}\n')
    assert "later release" in (await page.get("state"))["problem"]


async def test_a_large_trace_opens_at_its_end_and_is_read_backwards(trace, lines, monkeypatch):
    monkeypatch.setattr("gateway.inspector.index._BATCH_LINES", 3)
    older_half(trace).write_bytes(b"".join(lines[:3]))
    trace.write_bytes(b"".join(lines[3:-1]))
    page = Page(trace)
    assert await page.ids() == IDS[-4:-1]
    trace.rename(older_half(trace))  # which drops three that were never read
    trace.write_bytes(lines[-1])
    assert [(await page.get("state"))["unread"] for _ in range(2)] == [2, 0]
    assert await page.ids() == IDS[3:]


async def test_each_turn_is_compared_with_the_one_before(page):
    first, second, changed, *others = await page.details()
    assert first["previous"] is None
    assert (second["previous"]["id"], second["previous"]["departs_in"]) == (first["reply_id"], None)
    found = changed["previous"]
    assert (found["id"], found["departs_in"], found["is_same_conversation"]) == (second["reply_id"], "prompt", True)
    assert (found["before"][-6:], found["old"][:4], found["new"][:5]) == ("It is ", "9 o'", "10 o'")
    assert not any(other["previous"]["is_same_conversation"] for other in others if other["prompt"])


async def test_a_stored_turn_is_found_and_dropped_reasoning_shows(fake, tmp_path):
    path, fake.script = tmp_path / "stored.jsonl", wire.turn(wire.thought("Hm."), wire.said("Yes."))
    async with serving(fake.url, trace=path) as gateway:
        first = (await wire.post_responses(gateway)).json()["id"]
        await wire.post_responses(gateway)
        await wire.post_responses(gateway, input="Sure?", previous_response_id=first)
    found = (await Page(path).details())[-1]["previous"]
    assert (found["id"], found["departs_in"], found["old"][:10]) == (first, "output", "/think\nHm.")


async def test_the_summary_counts_saved_against_spoilt(page, lines):
    summary, entries = await page.get("summary"), [*map(json.loads, lines)]
    causes = {kind: {each["name"]: each["count"] for each in summary[kind]} for kind in ("saved", "spoilt", "failed")}
    assert causes == {
        "saved": {"argument_syntax": 1, "redrawn_schema": 1},
        "spoilt": {"length": 1, "invalid_json": 1},
        "failed": {"refused": 1, "schema_violation": 1},
    }
    research = next(group for group in summary["by_key"]["groups"] if group["name"] == "research")
    assert research["completion_tokens"] == sum(e["completion_tokens"] for e in entries if e["key_name"] == "research")
    durations = sorted(entry["duration_ms"] for entry in entries if entry["status"] == 200)
    assert summary["total"]["duration_ms"]["p50"] == durations[(len(durations) - 1) // 2]
    assert sum(sum(step.values()) for step in summary["timeline"]["steps"]) == len(IDS)
    assert (await page.get("summary", user="ann"))["total"]["requests"] == 3


async def test_the_curl_command_holds_the_body_and_runs_none_of_it(page, lines, tmp_path):
    command = (await page.details())[-1]["curl"]
    assert command.replace("\n", "").isprintable()
    shell = subprocess.run(["sh", "-c", f"curl() {{ cat; }}\n{command}"], cwd=tmp_path, capture_output=True, check=True)
    sent = json.loads(shell.stdout)
    assert (sent, sent["messages"][0]["content"]) == (json.loads(lines[-1])["request"], HOSTILE)
    assert not (tmp_path / "ran").exists()


async def test_a_trace_of_the_first_release_has_a_page():
    page = Page(VERSION_1)
    outcomes = ["saved", "spoilt", "failed", "spoilt", "fine", "failed"]
    assert [detail["outcome"] for detail in await page.details()] == outcomes
    assert (await page.get("summary"))["total"]["requests"] == 6
    assert (await page.get("requests"))["rows"][0]["asked"] == "user Hello."


async def test_a_first_draw_is_shown_before_its_redraws(page, trace, lines):
    entry = json.loads(lines[IDS.index("drawn")])
    entry["discarded"].insert(0, entry["discarded"][0] | {"outcome": "failed"})
    trace.write_text(json.dumps(entry) + "\n")
    (detail,) = await page.details()
    assert [draw["why"].partition(" of ")[0] for draw in detail["discarded"]] == ["The first draw", "A redraw"]


def test_every_change_and_repair_has_words():
    assert [name for name in Change if not change_in_words(name)] == []
    assert [name for name in Repair if not rescue_in_words(name)] == []
