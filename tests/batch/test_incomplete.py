"""A row that the model did not finish says so."""

import csv
import json

import pytest

from tests.support import vocabulary

LIMIT = ("--max-tokens", 1)


def test_a_cut_row_and_a_looped_row_are_marked_and_a_finished_one_is_not(batch, echo):
    echo.script, echo.tokens_per_chunk = "and so on ", 64
    batch.write([{"input": "row 0"}, {"input": "Go."}])
    for limit, cause in [(20, "token_limit"), (5000, "loop")]:
        assert batch.run("--upstream", echo.url, "--max-tokens", limit, "--overwrite").status == 0
        finished, other = batch.rows
        assert finished == {"input": "row 0", "output": "answer 0"}
        assert other["incomplete"] == cause and other["output"].startswith("and so on")


def test_a_loop_in_reasoning_is_marked_though_the_answer_is_whole(batch, echo, hyperclovax_folder):
    outputs = ["Let me check that once more. ", "Four.<|im_end|><|endofturn|>"]

    async def complete(request, body):
        return await echo.complete(request, body | {"vllm_xargs": {"script": vocabulary.encode(outputs.pop(0))}})

    echo.handlers["/v1/completions"], echo.tokens_per_chunk = complete, 64
    echo.cards[0]["root"] = str(hyperclovax_folder)
    batch.write(1)
    batch.run("--upstream", echo.url, "--extra-body", '{"reasoning_effort": "high"}')
    assert batch.rows[0].items() >= {"output": "Four.", "incomplete": "loop_in_reasoning"}.items()


@pytest.mark.parametrize("keep", [[], ["--keep", "id,output"]])
def test_the_mark_reaches_a_table_and_survives_keep(batch, echo, keep):
    batch.write(1)
    batch.output = batch.output.with_suffix(".csv")
    batch.run("--upstream", echo.url, *LIMIT, *keep)
    [row] = csv.DictReader(batch.output.read_text().splitlines())
    assert row["incomplete"] == "token_limit"


def test_an_inputs_own_column_stays_and_does_not_bear_on_resuming(batch, echo):
    batch.write([{"input": "row 0", "incomplete": "no"}, {"input": ""}])
    batch.run("--upstream", echo.url, *LIMIT)
    assert batch.rows[0].items() >= {"incomplete": "no", "output_incomplete": "token_limit"}.items()
    assert "renamed" not in json.loads(batch.state.read_text().splitlines()[0])["settings"]
