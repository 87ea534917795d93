"""The evaluation's own logic, on made-up items in the leaderboard's format."""

import json
import zipfile

import click
import pytest

from evaluation.asking import Asker
from evaluation.items import CATEGORIES, LIVE_CATEGORIES, Item, hard_items, live_sample, sample
from evaluation.report import Report
from evaluation.results import Key, Reply, Results
from evaluation.scoring import interval, is_right
from evaluation.suites import GATEWAY, VLLM, Suite
from tests.apis.wire import called, said, turn

PARAMETERS = {"type": "dict", "properties": {"city": {"type": "string"}, "mm": {"type": "float"}}}
ACCEPTED = {"city": ["San José", "SJO"], "mm": ["", 1.0]}


def call(name="rain", **arguments):
    return {"name": name, "arguments": json.dumps(arguments)}


def item_expecting(*calls):
    return Item("one", "simple", [], [], [("rain", accepted) for accepted in calls])


@pytest.fixture
def wheel(tmp_path):
    function = {"name": "sky.rain", "description": "Rain.", "parameters": PARAMETERS}
    with zipfile.ZipFile(tmp_path / "data.whl", "w") as archive:
        for name in [*CATEGORIES.values(), *LIVE_CATEGORIES]:
            for folder, row in [
                ("data", {"question": [[{"role": "user", "content": "Rain?"}]], "function": [function]}),
                ("data/possible_answer", {"ground_truth": [{"sky.rain": ACCEPTED}]}),
            ]:
                lines = [json.dumps(row | {"id": f"{name}_{n}"}) for n in range(9)]
                archive.writestr(f"bfcl_eval/{folder}/BFCL_v4_{name}.json", "\n".join(lines))
    return tmp_path / "data.whl"


def test_a_sample_is_seeded_even_and_in_json_schemas_terms(wheel):
    items = sample(wheel, 8, seed=1)
    assert [item.category for item in items] == [*CATEGORIES] * 2
    assert items[:4] == sample(wheel, 4, seed=1) != sample(wheel, 4, seed=2)
    function = items[0].tools[0]["function"]
    assert (function["name"], function["parameters"]["properties"]["mm"]) == ("sky_rain", {"type": "number"})
    assert (len(live_sample(wheel, 5, 0, longest=1000)), live_sample(wheel, 5, 0, longest=100)) == (5, [])


def test_each_hard_items_own_answer_is_valid_and_right():
    def first(accepted):
        if isinstance(accepted, dict):
            return {key: first(options[0]) for key, options in accepted.items()}
        return list(map(first, accepted)) if isinstance(accepted, list) else accepted

    for item in hard_items():
        [(name, accepted)] = item.expected
        assert is_right(item, [call(name, **first(accepted))]), item.id


@pytest.mark.parametrize(
    ("calls", "right"),
    [
        ([call(city="san josé")], True),
        ([call(city="SJO", mm=1)], True),
        ([call(city="SJO", mm="1")], False),
        ([call(city="SJO", mm=True)], False),
        ([call(city="SJO", wind=1)], False),
        ([call(mm=1)], False),
        ([call("snow", city="SJO")], False),
        ([{"name": "rain", "arguments": '{"city": "SJO"'}], False),
        ([call(city="SJO")] * 2, False),
        ([], False),
    ],
)
def test_scoring(calls, right):
    assert is_right(item_expecting(ACCEPTED), calls) == right


def test_parallel_calls_count_in_any_order_and_each_once():
    item = item_expecting({"city": ["a", "b"]}, {"city": ["a"]})
    assert is_right(item, [call(city="a"), call(city="b")])
    assert not is_right(item, [call(city="b"), call(city="b")])


def test_an_interval():
    assert interval([0, 1] * 50) == pytest.approx((0.4, 0.6), abs=0.015)


def test_a_reply_is_valid_invalid_or_in_plain_words():
    item = Item("one", "simple", [], [{"function": {"name": "rain", "parameters": {"required": ["city"]}}}], [])
    messages = [{"tool_calls": [{"function": each}]} for each in (call(city="a"), call(), call("snow", city="a"))]
    messages += [{"content": '<tool_call>{"name"'}, {"content": "Which city?"}]
    replies = {Key("one", False, "vllm", 1, n): Reply(each, "stop", [], []) for n, each in enumerate(messages)}
    report = "\n".join(Report(Suite("", [item], (VLLM,)), 5, replies).lines())
    assert "| Valid | 1 of 5 " in report
    assert "| Invalid | 3 of 5 " in report


@pytest.mark.parametrize(
    ("content", "answers"),
    [("It is 3 < 4 mm.", 1), ('Again:\n<tool_call>\n{"na', 0), ('Again: {"name": "rain', 0), ("[rain(", 0), ("", 0)],
)
def test_a_second_turn_that_is_cut_within_a_call_is_no_answer(content, answers):
    replies = {Key("one", False, "gateway", turn): Reply({"content": content}, "length", [], []) for turn in (1, 2)}
    suite = Suite("", [item_expecting(ACCEPTED)], (GATEWAY,), has_second_turn=True)
    report = "\n".join(Report(suite, 1, replies).lines())
    assert f"| Second turns that answer | {answers} of 1 " in report


def test_results_resume_after_a_cut_line_and_refuse_another_model(tmp_path):
    path, reply = tmp_path / "results.jsonl", Reply({"content": "Hi."}, "stop", [1], [2])
    Results(path, {"model": "a"}).add(Key("one", False, "vllm", 1), reply)
    path.write_text(path.read_text() + '{"key": {"it')
    Results(path, {"model": "a"}).add(Key("two", False, "vllm", 1), reply)
    assert [key.item for key in Results(path, {"model": "a"}).replies] == ["one", "two"]
    with pytest.raises(click.ClickException, match="was begun with"):
        Results(path, {"model": "b"})


async def test_a_run_reports_both_ways_and_asks_nothing_twice(wheel, tmp_path, gateway, fake):
    """Both ways lead to one gateway here, whose model makes the right call only when it is first asked."""
    scripts = iter([turn(said("Let me see."), called('{"city": "SJO"}', "sky_rain")), *[turn(said("It rains."))] * 2])

    async def complete(request, body):
        fake.script = next(scripts)
        return await fake.complete(request, body)

    async def logged(request_id):
        return {"discarded_tokens": 7}

    fake.handlers["/v1/completions"] = complete
    suite = Suite("Rain", sample(wheel, 1, seed=0), (VLLM, GATEWAY), has_second_turn=True)
    async with gateway.openai() as client:
        for _ in range(2):
            results = Results(tmp_path / "results.jsonl", {})
            await Asker({"gateway": client, "vllm": client}, "m", 1.0, results, logged).ask_all([suite], 1, 1)
    report = "\n".join(Report(suite, 1, results.replies).lines())
    assert "| Right | 1 of 1 | 0 of 1 |" in report
    assert "| Tokens discarded | 0.0 (0.0 to 0.0) | 7.0 (7.0 to 7.0) |" in report
    assert "| Second turns that answer | 1 of 1 | none |" in report
    assert f"{suite.items[0].id} is wrong in the way gateway" in report
    assert len(fake.received) == 3
    assert len({each.body["seed"] for each in fake.received}) == 1
