"""The evaluation's own logic, on made-up items in the leaderboard's format."""

import json
import zipfile

import click
import pytest

from evaluation.asking import Asker
from evaluation.items import CATEGORIES, Item, sample
from evaluation.report import Report
from evaluation.results import Key, Reply, Results
from evaluation.scoring import is_right, sign_test, wilson_interval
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
        for name in CATEGORIES.values():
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


def test_the_statistics():
    assert wilson_interval(8, 10) == pytest.approx((0.490, 0.943), abs=0.001)
    assert (sign_test(0, 0), sign_test(6, 0)) == (1, 2 / 64)


@pytest.mark.parametrize(
    ("content", "answers"),
    [("It is 3 < 4 mm.", 1), ('Again:\n<tool_call>\n{"na', 0), ('Again: {"name": "rain', 0), ("[rain(", 0), ("", 0)],
)
def test_a_second_turn_that_is_cut_within_a_call_is_no_answer(content, answers):
    replies = {Key("one", False, "gateway", 2): Reply({"content": content}, "length", [], [])}
    report = "\n".join(Report([item_expecting(ACCEPTED)], False, replies).lines())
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
    """Both ways lead to one gateway here, whose model writes another script for the second."""
    right_call = turn(said("Let me see."), called('{"city": "SJO"}', "sky_rain"))
    scripts = iter([right_call, turn(said("It rains."))])

    async def complete(request, body):
        fake.script = turn(said("No idea.")) if request.headers["x-request-id"] == "second" else next(scripts)
        return await fake.complete(request, body)

    fake.handlers["/v1/completions"] = complete
    items = sample(wheel, 1, seed=0)
    async with gateway.openai() as client:
        clients = {"gateway": client, "vllm": client.with_options(default_headers={"x-request-id": "second"})}
        for _ in range(2):
            results = Results(tmp_path / "results.jsonl", {})
            await Asker(clients, "m", results).ask_all([(items[0], False)], 1)
    report = "\n".join(Report(items, False, results.replies).lines())
    assert "| Right first turns | 1 of 1 (21% to 100%) | 0 of 1 (0% to 79%) |" in report
    assert "| Second turns that answer | 1 of 1 (21% to 100%) | none |" in report
    assert f"{items[0].id}, turn 1: only the gateway is right" in report
    assert len(fake.received) == 3
