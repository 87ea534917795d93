"""Each shape that people bring, and the messages that it gives."""

import datetime
import gzip
import io
import json
import zipfile
from types import SimpleNamespace

import openpyxl
import pytest

from gateway.batch import json_rows, streams
from gateway.batch.forms import RowOptions
from gateway.batch.job import JobOptions, open_job
from gateway.batch.sources import Source, read_rows
from gateway.batch.workbook import _texts as sheet_texts
from gateway.core.errors import SetupError
from gateway.settings import Settings

TEXTS = ["Why, though?", '"Hi" あ']
ASKED = [[("user", text)] for text in TEXTS]
RECORDS = [{"id": n, "input": text} for n, text in enumerate(TEXTS)]


@pytest.fixture
def prompts(tmp_path):
    def prompts(data, name="in.json", sheet=None, **options):
        if not isinstance(data, str | bytes):
            data = json.dumps(data)
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        order = JobOptions(Source(str(tmp_path / name), sheet=sheet), rows=RowOptions(**options))
        with open_job(order, Settings(), None) as job:
            requests = [job.form.request(row).body["messages"] for row in job.spool]
        return [[(message["role"], message.get("content")) for message in messages] for messages in requests]

    return prompts


def workbook(**sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("row", "options", "messages"),
    [
        ({"instruction": "Add.", "input": "1, 2"}, {}, [("user", "Add.\n\n1, 2")]),
        ({"Instruction": "Sing.", "input": "", "text": "with the answer"}, {}, [("user", "Sing.")]),
        ({"instruction": "Sing.", "input": None}, {}, [("user", "Sing.")]),
        ({"instruction": "", "input": "Sing."}, {}, [("user", "Sing.")]),
        ({"instruction": "Sing."}, {}, [("user", "Sing.")]),
        ({"instruction": "Who?", "context": "Ann."}, {}, [("user", "Who?\n\nAnn.")]),
        ({"instruction": "Who?", "prompt": "Q: Who? A:"}, {}, [("user", "Q: Who? A:")]),
        ({"instruction": "c", "history": [["a", "b"]]}, {}, [("user", "a"), ("assistant", "b"), ("user", "c")]),
        ({"instruction": "Add.", "input": "1, 2"}, {"column": "input"}, [("user", "1, 2")]),
        ({"System": "Be brief.", "input": "a"}, {}, [("system", "Be brief."), ("user", "a")]),
        ({"system": "", "input": "a"}, {}, [("user", "a")]),
        ({"system": "Be brief.", "input": "a"}, {"system": "Mine."}, [("system", "Mine."), ("user", "a")]),
        ({"system": "Linux", "input": "a"}, {"system": ""}, [("user", "a")]),
        ({"system": "Linux", "input": "a"}, {"prompt": "{{ input }} on {{ system }}"}, [("user", "a on Linux")]),
        ({"data": {"text": "a", "lang": "en"}}, {"column": "data.text"}, [("user", "a")]),
        ({"turns": ["a", "b"], "id": 1}, {"column": "turns.1"}, [("user", "b")]),
        ({"data.text": "a", "data": {"text": "b"}}, {"column": "data.text"}, [("user", "a")]),
        ({"conversations": "7", "text": "a"}, {}, [("user", "a")]),
    ],
)
def test_a_row_sends_what_it_means(prompts, row, options, messages):
    assert prompts(row, **options) == prompts([row], **options) == [messages]


@pytest.mark.parametrize("column", ["conversations", "messages"])
def test_sharegpt_is_answered_anew(prompts, column):
    turns = [("system", "s"), ("human", "a"), ("gpt", "b"), ("human", "c"), ("gpt", "recorded")]
    row = {column: [{"from": speaker, "value": text} for speaker, text in turns], "system": "s"}
    assert prompts(row) == [[("system", "s"), ("user", "a"), ("assistant", "b"), ("user", "c")]]


def test_sharegpts_calls_and_bare_tools_are_understood(prompts):
    turns = [("human", "a"), ("function_call", '{"name": "f", "arguments": {}}'), ("observation", "7"), ("gpt", "b")]
    row = {"conversations": [{"from": who, "value": text} for who, text in turns], "tools": '[{"name": "f"}]'}
    assert prompts(row) == [[("user", "a"), ("assistant", None), ("tool", "7")]]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "whole",
    [TEXTS, {"version": 1, "tags": ["x"], "data": RECORDS}, {"data": TEXTS}, {"examples": RECORDS}],
)
def test_rows_within_json(prompts, whole, indent):
    assert prompts(json.dumps(whole, indent=indent)) == ASKED


def test_one_object_may_be_longer_than_a_row(prompts, monkeypatch):
    monkeypatch.setattr(json_rows, "LONGEST_ROW", 50)
    monkeypatch.setattr(json_rows, "_CHUNK", 10)
    assert prompts({"data": RECORDS * 10}) == ASKED * 10


def test_a_broken_text_in_a_list_is_not_sent_in_part(tmp_path):
    (tmp_path / "in").write_text('[\n"a",\n"say "b" now",\n"c"\n]')
    first, broken, last = read_rows(Source(str(tmp_path / "in")), ())
    assert (first.fields, last.fields) == ({"text": "a"}, {"text": "c"})
    assert "quote within the text" in broken.problem


@pytest.mark.slow
@pytest.mark.parametrize("orient", [None, "split", "index", "table", "records"])
def test_what_pandas_writes(prompts, orient):
    import pandas

    assert prompts(pandas.DataFrame(RECORDS).to_json(orient=orient)) == ASKED


def test_an_index_that_says_something_is_kept(tmp_path):
    (tmp_path / "in").write_text('{"input": {"7": "a", "3": "b"}}')
    rows = [row.fields for row in read_rows(Source(str(tmp_path / "in")), ["input"])]
    assert rows == [{"index": "7", "input": "a"}, {"index": "3", "input": "b"}]


@pytest.mark.parametrize("options", [{"column": "question"}, {"prompt": "{{ question }}"}])
@pytest.mark.parametrize("cells", [dict(zip("xy", TEXTS, strict=True)), TEXTS])
def test_columns_with_named_rows_or_none_are_a_table(prompts, cells, options):
    assert prompts({"question": cells}, **options) == prompts({"prompt": cells, "note": cells}) == ASKED


def test_one_row_that_a_template_reaches_into_is_no_table(prompts):
    assert prompts({"text": {"en": "a", "fr": "b"}}, prompt="{{ text.en }}") == [[("user", "a")]]
    assert prompts({"text": ["a", "b"]}, prompt="{{ text | join }}") == [[("user", "ab")]]


@pytest.mark.parametrize(
    "lines",
    [
        ["Why, though?", "text", "# b; c", '"d'],
        ["{name} is?", "a\tb"],
        ["[1] What?"],
        ["Summarize this, text, please", "Why?"],
        ["Hello", "Name synonyms of: cue, prompt, hint", "Sort: a, b, c"],
        ['{"a": 1} is what?', "Why?"],
    ],
)
def test_a_text_file_has_one_prompt_a_line(prompts, lines):
    text = " \r\n\r\n".join(lines)
    assert prompts(text.encode("utf-16"), "in.txt") == [[("user", line)] for line in lines]


@pytest.mark.parametrize("text", ["id\tinput\n1\ta\n", "Title\nid\tinput\n1\ta\n", "prompt\na\n", '{"input": "a"}'])
def test_a_table_or_json_in_a_text_file_is_read_as_such(prompts, text):
    assert prompts(text, "in.txt") == [[("user", "a")]]


@pytest.mark.slow
def test_a_dataset_that_was_saved_to_disk(tmp_path):
    import datasets

    dataset = datasets.Dataset.from_list(RECORDS)
    for name, saved in [("one", dataset), ("splits", datasets.DatasetDict(test=dataset))]:
        saved.save_to_disk(tmp_path / name)
        assert [row.fields for row in read_rows(Source(f"hf://{tmp_path / name}"), ())] == RECORDS


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["new_file", "new_stream"])
def test_arrow(prompts, writer):
    import pyarrow.ipc

    table, file = pyarrow.Table.from_pylist(RECORDS * 200), io.BytesIO()
    with getattr(pyarrow.ipc, writer)(file, table.schema) as opened:
        opened.write_table(table)
    assert prompts(file.getvalue(), "in.arrow") == ASKED * 200


def test_a_workbooks_sheet_is_chosen_and_its_title_skipped(prompts):
    tasks = [["Input"], ["Author", "me"], [], [None, "id", "Input "], *([None, n, t] for n, t in enumerate(TEXTS)), []]
    data = workbook(Notes=[["prompt"], ["first"]], Tasks=tasks)
    assert prompts(data, "in.xlsx") == [[("user", "first")]]
    assert prompts(data, "in.xlsx", sheet="tasks") == ASKED
    with pytest.raises(SetupError, match="--sheet with one of 'Notes', 'Tasks'"):
        prompts(data, "in.xlsx", sheet="other")


def test_a_workbooks_cells_become_text(tmp_path):
    values = ["a_x000D_\nb", 7, 0.1 + 0.2, datetime.date(2024, 1, 2), True, None, "stray"]
    (tmp_path / "in").write_bytes(workbook(A=[["input", *"bcdef"], values]))
    [row] = read_rows(Source(str(tmp_path / "in")), ["input"])
    assert (row.place, *row.fields.values()) == ("row 2", "a\r\nb", "7", "0.3", "2024-01-02", "TRUE", "", "stray")


def test_a_file_that_unpacks_past_the_limit_is_refused(prompts, monkeypatch):
    monkeypatch.setattr(streams, "MOST_UNPACKED", 2**20)
    archive = io.BytesIO(workbook(A=[["input"], ["a"]]))
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("xl/sharedStrings.xml", b" " * 2**21)
    for data in (archive.getvalue(), gzip.compress(b"input\n" + b"\n" * 2**21)):
        with pytest.raises(SetupError, match="unpacks to more than the limit of 1 MiB"):
            prompts(data)


@pytest.mark.slow
def test_a_text_that_is_stored_once_counts_each_time(prompts, monkeypatch):
    import pyarrow.parquet

    monkeypatch.setattr(streams, "MOST_UNPACKED", 2**20)
    texts, table = ["x" * 30_000] * 100, io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"input": texts}), table)
    # openpyxl writes each cell's text in place, so this stands for the cells of a workbook that shares them.
    with pytest.raises(SetupError, match="unpacks to more than the limit"):
        list(sheet_texts(SimpleNamespace(values=[texts]), "in.xlsx"))
    with pytest.raises(SetupError, match="unpacks to more than the limit"):
        prompts(table.getvalue())


@pytest.mark.parametrize("location", ["elyza/tasks", "https://huggingface.co/datasets/elyza/tasks"])
def test_a_hub_name_gets_a_hint(batch, location):
    assert "write hf://elyza/tasks." in batch.run("--dry-run", source=location).said
    assert "hf://" not in batch.run("--dry-run", source="data/tasks.jsonl").said


def test_the_start_says_which_columns_make_the_prompt(batch):
    batch.write([{"instruction": "a", "input": "b", "system": "c"}])
    assert "the prompt is 'instruction' + 'input'; the system message is 'system'\n" in batch.run("--dry-run").said


def test_a_number_too_large_for_a_float_is_kept(batch, echo):
    batch.write(['{"input": "row 0", "a": 1e400, "b": 123456789012345678901234567890}'])
    batch.run("--upstream", echo.url)
    assert batch.rows == [{"input": "row 0", "a": "1e400", "b": 123456789012345678901234567890, "output": "answer 0"}]
