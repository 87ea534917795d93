import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import sys
import tracemalloc

import pytest

from gateway.batch import json_rows
from gateway.batch.sources import Source, read_rows
from gateway.batch.spool import Spool
from gateway.core.errors import SetupError

ROWS = [
    {"id": "1", "input": "表を作る, 能力; ソ"},
    {"id": "2", "input": 'two\nlines, "quoted" {}'},
    {"id": "3", "input": "plain"},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(
        [ROWS[0].keys(), *(row.values() for row in ROWS)]
    )
    return text.getvalue()


TEXTS = {
    "lines.jsonl": LINES,
    "no-last-newline.jsonl": LINES.rstrip(),
    "blank-rows.jsonl": "\n" + LINES.replace("}\n", "}\n \n\n"),
    "spread.jsonl": "\n".join(json.dumps(row, indent=2, ensure_ascii=False) for row in ROWS),
    "raw-line-break.jsonl": LINES.replace("\\n", "\n"),
    "run-together.json": LINES.replace("}\n", "}"),
    "array.json": json.dumps(ROWS, indent=1, ensure_ascii=False),
    "one-line-array": json.dumps(ROWS, ensure_ascii=False),
    "remarks": "```json\n// exported\n" + json.dumps(ROWS) + "\n```",
    "pages.json": json.dumps([ROWS[:2], ROWS[2:]], indent=1),
    "misnamed.csv": LINES,
    "commas.csv": table(),
    "title-in-brackets": "[Draft] Tasks\n" + table(),
    "title-as-wide.csv": "Tasks, 2024\nAuthor,me\n" + table(),
    "no-suffix": table(),
    "all-quoted.csv": table(quoting=csv.QUOTE_ALL),
    "semicolons.csv": table(";"),
    "tabs.tsv": table("\t"),
    "declared.csv": "sep=;\n" + table(";"),
    "title.csv": "My tasks, second draft\nInput\n\n" + table(";"),
    "padded-title.csv": "Input,\nAuthor,me\n,\n" + table(),
    "blank-rows.csv": "\n" + table().replace("\n3", "\n,\n\n3") + ",\n",
    "spaces.csv": table().replace("id,", "id, ").replace("1,", "1, ").replace("2,", "2, ").replace("3,", "3, "),
    "header-twice.csv": table().replace("\n3", "\nid,input\n3"),
    "fenced.csv": f"```csv\n{table()}```\n",
}


@pytest.fixture
def read(tmp_path):
    """Each row's fields, or its place and its problem."""

    def read(data, name="in", wanted=("input", "text"), **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        spool = Spool(io.BytesIO(), name, read_rows(Source(str(tmp_path / name), **options), wanted))
        return [f"{row.place}: {row.problem}" if row.problem else row.fields for row in spool]

    return read


@pytest.mark.parametrize("name", TEXTS)
def test_every_layout_gives_the_same_rows_in_every_encoding(read, name):
    for line_end in ("\n", "\r\n", "\r"):
        text = TEXTS[name].replace("\n", line_end)
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le"):
            assert read(text.encode(encoding), name) == ROWS, encoding
        assert read(text.encode("shift_jis"), name, encoding="Shift-JIS") == ROWS
        assert read(gzip.compress(text.encode()), name + ".gz") == ROWS


@pytest.mark.parametrize(
    "data",
    [
        "input\n안녕하세요\n감사합니다\n".encode("cp949"),
        "番号,input\n1,a\n".encode("cp932"),
        '{"input": "可能"}\n{"input": "図表"}\n'.encode("cp932"),
        b'{"input": "a"}\n' * 9000 + b'{"input": "\xff"}',
        b'{"input": "a"}\n{"input": "' + b"a" * 200_000 + b'\xff"}',
    ],
    ids=len,
)
def test_another_encoding_is_named_as_the_cause(read, data):
    with pytest.raises(SetupError, match=r"not text (after|at).*--encoding"):
        read(data)


def test_half_a_character_spoils_no_other_row(read):
    first, second = read(b'{"input": "a"}\n{"input": "\\ud83d"}')
    assert first == {"input": "a"}
    assert second.startswith("line 2: It holds half of a \\u surrogate pair")


@pytest.mark.parametrize("chunk", [7, 65536])
@pytest.mark.parametrize(
    ("broken", "place"),
    [
        ('{"input": "cut', "line 2"),
        ('{"input":', "line 2"),
        ('{"input": "a",}', "line 2"),
        ("{'input': 'a'}", "line 2"),
        ('{"input": "a "b" c"}', "line 2"),
        ('{"input": "a", "input": "b"}', "line 2"),
        ('{\n  "input": [\n    {"a": 1}\n  ]\n  "b": 1\n}', "lines 2-7"),
        ("not JSON", "line 2"),
        ('[{"input": "a"}]', "line 2"),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000, "line 2", id="deep"),
    ],
)
def test_broken_json_costs_one_row(read, monkeypatch, broken, place, chunk):
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    first, problem, *rest = read('{"n": 1}\n' + broken + '\n{"n": 2}\n{\n "n": 3\n}\n')
    assert [first, *rest] == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert problem.startswith(f"{place}: Not valid JSON")


@pytest.mark.parametrize("broken", ['{"n": oops, "m": {"a": 1}}', '{"n": "cut}', '{"n": "open"', "7", "oops"])
@pytest.mark.parametrize("gap", ["", "\n  "])
def test_a_broken_item_of_an_array_costs_one_row(read, broken, gap):
    first, problem, last = read(f'[{gap}{{"n": 1}},{gap}{broken},{gap}{{"n": 2}}]')
    assert (first, last) == ({"n": 1}, {"n": 2})
    assert problem.startswith("line 3: " if gap else "line 1: ")


@pytest.mark.parametrize("chunk", [3, 65536])
@pytest.mark.parametrize("stray", ["[", "[\n  ", "[["])
def test_a_stray_bracket_in_an_array_swallows_no_row(read, monkeypatch, stray, chunk):
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    *rows, problem = read('[\n{"n": 1},\n' + stray + '{"n": 2},\n{"n": 3}\n]')
    assert rows == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert "the [ on line 3 is one too many" in problem


def test_what_cannot_be_seen_between_rows_is_passed_over(read):
    assert read('{"n": 1}\n\ufeff{"n": 2}\n\u3000\n\u200b{"n": 3}\n\x1a') == [{"n": 1}, {"n": 2}, {"n": 3}]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_with_no_mark_and_little_ascii_is_read_by_its_name(read, encoding):
    assert read(f"input\n{'あ' * 2000}\n".encode(encoding)) == [{"input": "あ" * 2000}]
    assert read("一番,input\n1,あ\n".encode(encoding), encoding=encoding) == [{"一番": "1", "input": "あ"}]


def test_an_array_that_was_cut_short_is_noticed(read):
    assert "no closing ]" in read('[{"n": 1},\n')[1]


@pytest.mark.parametrize("name", ["spread.jsonl", "array.json", "remarks"])
def test_json_is_read_alike_wherever_a_chunk_ends(read, monkeypatch, name):
    for chunk in range(1, 30):
        monkeypatch.setattr(json_rows, "_CHUNK", chunk)
        assert read(TEXTS[name]) == ROWS


def test_a_row_that_is_too_deep_to_write_is_a_bad_row(read):
    assert read('{"a":' * 300 + "1" + "}" * 300) == ["line 1: It is nested more than 200 levels deep."]


def test_values_are_kept(read):
    assert read('{"id": 123456789012345678901234567890, "a": "x\u2028y", "b": NaN}') == [
        {"id": 123456789012345678901234567890, "a": "x\u2028y", "b": None}
    ]
    assert read(f",input,zip\n0,{'x' * 200_000},007\n") == [{"column_1": "0", "input": "x" * 200_000, "zip": "007"}]


def test_with_one_column_a_comma_is_text(read):
    assert read('Text\nyes, please\n"a, b"\n"Hi" he said\nsome, text\n') == [
        {"Text": text} for text in ("yes, please", "a, b", '"Hi" he said', "some, text")
    ]


@pytest.mark.parametrize(
    "text",
    [
        "id,question,kind\n1,Why?,image\n2,How?,text\n3,Who?,sound\n",
        "question,kind\nWhy?,text\nHow?,image\nWho?,text\n",
        f"question,kind\n{'Why? ' * 20},text\nHow?,image\n",
        "My tasks\n\nid;kind\n1;Text\n2;Image\n",
    ],
)
def test_a_cell_that_spells_a_prompts_column_is_not_taken_for_the_header(read, text):
    rows = read(text)
    assert all("kind" in row for row in rows)
    assert len(rows) == text.partition("kind\n")[2].count("\n")


def test_a_bad_row_of_a_table_costs_one_row(read):
    rows = read('id,input\n1,"never closed\n2,b\n3,too, many\n4,"d"\n')
    assert rows[0].startswith("line 2: A quote is not closed")
    assert rows[2].startswith("line 4: It has 3 cells under 2 columns")
    assert rows[1::2] == [{"id": "2", "input": "b"}, {"id": "4", "input": "d"}]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("", {}, "has no rows"),
        ("id,input\n", {}, "has no rows"),
        ("input,input\na,b\n", {}, "names the column 'input' twice"),
        (b"PK\x03\x04 and so on", {}, "workbook"),
        (bz2.compress(LINES.encode()), {}, "compressed, but not with gzip"),
        (lzma.compress(LINES.encode(), preset=0), {}, "compressed, but not with gzip"),
        (gzip.compress(LINES.encode(), mtime=0)[:-12], {}, "ended before"),
        (LINES, {"encoding": "klingon"}, "'klingon' is not known"),
        (LINES, {"split": "train"}, "are for a dataset"),
    ],
)
def test_a_file_that_cannot_be_used_names_the_cause(read, data, options, cause):
    with pytest.raises(SetupError, match=cause):
        read(data, **options)


@pytest.mark.parametrize("layout", ["{row}\n", "{row},"])
def test_memory_does_not_grow_with_the_input(tmp_path, layout):
    row = json.dumps({"input": "x" * 8000})
    (tmp_path / "in").write_text("[" + layout.format(row=row) * 1000 + "]")
    tracemalloc.start()
    with (tmp_path / "spool").open("w+b") as file:
        count = sum(1 for _ in Spool(file, "in", read_rows(Source(str(tmp_path / "in")), ())))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 1000
    assert peak < 1_000_000  # of 8 MB


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(SetupError, match="the datasets extra"):
        read(b"PAR1....")


@pytest.mark.slow
def test_parquet_types_become_json(read):
    import pyarrow.parquet

    file = io.BytesIO()
    row = {"input": "あ", "day": datetime.date(2024, 1, 2), "price": decimal.Decimal("1.50"), "raw": b"\0", "a": [1]}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), file)
    assert read(file.getvalue()) == [{"input": "あ", "day": "2024-01-02", "price": "1.50", "raw": "AA==", "a": [1]}]
    with pytest.raises(SetupError, match="cannot be read as Parquet"):
        read(file.getvalue()[:-20])


@pytest.mark.slow
def test_a_datasets_split_is_chosen(tmp_path):
    def rows(split):
        return [row.fields for row in read_rows(Source(f"hf://{tmp_path}", split=split), ())]

    for split in ("train", "test"):
        (tmp_path / f"{split}.jsonl").write_text(json.dumps({"text": split}))
    assert (rows(None), rows("test")) == ([{"text": "train"}], [{"text": "test"}])
    with pytest.raises(SetupError, match="--split with one of 'train', 'test'"):
        rows("dev")
