"""Output as CSV, a workbook or Parquet."""

import csv
import json
import tracemalloc

import openpyxl
import pytest
from aiohttp import web

from gateway.batch.sources import Source, read_rows
from gateway.batch.tables import WRITERS, Table
from tests.support.processes import wait_until


def writing(batch, suffix):
    batch.output = batch.output.with_suffix(suffix)
    batch.state = batch.output.with_name(batch.output.name + ".resume")


def cells(path):
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))
    rows = list(openpyxl.load_workbook(path).active.rows)
    assert all(cell.data_type == "s" for row in rows for cell in row if cell.value is not None)
    return [[cell.value or "" for cell in row] for row in rows]


@pytest.mark.parametrize(("suffix", "guard"), [(".csv", "'"), (".xlsx", "")])
def test_cells_stay_text(batch, echo, suffix, guard):
    writing(batch, suffix)
    echo.script = "=1+1<|endoftext|>"
    batch.write([{"input": "あ,\n", "=n": -5}, {"input": "#N/A", "tags": ["a"]}])
    assert batch.run("--upstream", echo.url).status == 0
    assert cells(batch.output) == [
        ["input", f"{guard}=n", "tags", "output"],
        ["あ,\n", "-5", "", f"{guard}=1+1"],
        ["#N/A", "", '["a"]', f"{guard}=1+1"],
    ]
    assert sorted(file.name for file in batch.output.parent.iterdir()) == ["in.jsonl", batch.output.name]


def test_a_workbook_holds_what_xml_cannot(batch, echo):
    writing(batch, ".xlsx")
    batch.write([{"input": (text := " a\x1b[0m\r\n_x0041_ <r>&</r> ")}])
    batch.run("--upstream", echo.url)
    assert [row.fields["input"] for row in read_rows(Source(str(batch.output)), ["input"])] == [text]


def test_only_the_kept_columns_are_written(batch, echo):
    writing(batch, ".csv")
    batch.write(1)
    batch.run("--upstream", echo.url, "--output-field", "answer", "--keep", "answer, ID")
    assert batch.output.read_bytes() == b"answer,id\r\nanswer 0,0\r\n"


def test_an_answer_too_long_for_a_cell_is_named_and_kept(batch, echo, monkeypatch):
    monkeypatch.setattr("gateway.batch.workbook.LONGEST_CELL", 8)
    writing(batch, ".xlsx")
    batch.write([{"input": "row 1"}, {"input": "row 22"}])
    ended = batch.run("--upstream", echo.url)
    assert (ended.status, "line 2: 'output' is too long for a cell" in ended.said) == (1, True)
    _, first, second = cells(batch.output)
    assert (first[1], second[1][:6]) == ("answer 1", "ERROR:")
    whole = json.loads(batch.output.with_name("out.xlsx.long.jsonl").read_text())
    assert whole == {"input": "row 22", "output": "answer 22"}


@pytest.mark.slow
def test_parquet_keeps_plain_types(batch, echo):
    import pyarrow.parquet

    writing(batch, ".parquet")
    batch.write([{"input": "row 0", "a": 1, "b": 1, "c": 2**62, "d": 1}, {"input": "row 1", "b": 0.5, "d": [True]}])
    batch.run("--upstream", echo.url, "--keep", "a,b,c,d,output")
    assert pyarrow.parquet.read_table(batch.output).to_pydict() == {
        "a": [1, None],
        "b": [1.0, 0.5],
        "c": [2**62, None],
        "d": ["1", "[true]"],
        "output": ["answer 0", "answer 1"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_memory_does_not_grow_with_the_table(tmp_path, suffix):
    table = Table(lambda: (json.dumps({"output": f"{n} {'x' * 8000}"}).encode() for n in range(1000)))
    tracemalloc.start()
    table.survey(())
    with (tmp_path / "out").open("wb") as file:
        WRITERS[suffix](file, table)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000  # of 8 MB


def test_a_table_with_failed_rows_is_completed_unless_it_was_edited(batch, echo):
    writing(batch, ".csv")
    batch.write(2)
    echo.faults[1] = lambda: web.json_response({"error": {"message": "No."}}, status=400)
    assert batch.run("--upstream", echo.url).status == 1
    assert "line 2: No." in cells(batch.output)[2][3]
    echo.faults.clear()
    written = batch.output.read_bytes()
    batch.output.write_bytes(written + b"my note")
    assert "is not what the job wrote" in batch.run("--upstream", echo.url).said
    batch.output.write_bytes(written)
    assert batch.run("--upstream", echo.url).status == 0
    assert cells(batch.output) == [["id", "input", "output"], ["0", "row 0", "answer 0"], ["1", "row 1", "answer 1"]]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_kill_and_resume_give_the_same_table(batch, echo, suffix):
    writing(batch, suffix)
    batch.write(30)
    batch.run("--upstream", echo.url)
    undisturbed = cells(batch.output)
    echo.held = {5, 20}
    process = batch.start("--upstream", echo.url, "--overwrite")
    wait_until(lambda: batch.saved == 28, "all but the held rows")
    process.kill()
    process.wait()
    assert not batch.output.exists()
    echo.held.clear()
    echo.asked.clear()
    assert batch.run("--upstream", echo.url).status == 0
    assert (sorted(echo.asked), len(undisturbed), cells(batch.output)) == ([5, 20], 31, undisturbed)
