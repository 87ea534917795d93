"""Texts that loop, and texts that repeat themselves for good reason. Labelled by how they are made."""

import json
import random
import sysconfig
from pathlib import Path

from tests.support import vocabulary

PHRASES = [
    "!",
    "\n",
    " the",
    " ...",
    "3",
    " 🙂",
    "네, 알겠습니다. ",
    "好的，我明白了。",
    "I'm sorry. ",
    "and then it went on to the next one, ",
    "Wait, let me check that again. ",
    "So x = 12. But wait, 3 * 4 = 12, so x = 12.\n\n",
    "- Keep the document up to date.\n",
    "The answer is \\boxed{42}.\n\n**Final answer**\n\n",
]
ENDLESS_DATA = ["0, ", "null, ", "[0, 0, 0, 0],\n", "| n/a | n/a |\n", "0x00, ", ". . . . . . . .\n", " ha,"]
ENDLESS_DATA += ["import os\nimport sys\n", '{"name": "search", "arguments": {"query": "weather"}}\n', "<br>\n"]
_VOCABULARY = (
    "the of a to and in is that it for model state value energy river market small early because which "
    "changes shows gives between under every result question method city light number water people"
)


def prose(tokens, seed=0):
    """Exactly this many token ids of sentences that do not repeat."""
    rng, words = random.Random(seed), _VOCABULARY.split()
    text = " ".join(" ".join(rng.choices(words, k=12)).capitalize() + "." for _ in range(tokens // 10 + 1))
    return vocabulary.encode(text)[:tokens]


def matrix(size, cell, row="[{}],\n", separator=", "):
    return "".join(row.format(separator.join(cell(y, x) for x in range(size))) for y in range(size))


def loops():
    """(kind, the ids of one period)"""
    for phrase in PHRASES:
        yield "phrase", vocabulary.encode(phrase)
    for length in (40, 75, 128, 129, 250, 499, 500, 501, 777, 1000, 1500, 1999, 2000):
        yield "whole answer", prose(length, seed=length)
    for size in (4, 8, 16, 20):
        yield "answer that repeats within", prose(90, size) + vocabulary.encode(matrix(size, lambda y, x: "0"))
    for length in (10, 100, 300, 600):
        chorus = prose(length, seed=1)
        yield "answer that repeats within", [n for verse in range(3) for n in chorus + prose(20, seed=verse + 2)]
    yield "answer that repeats within", vocabulary.encode(" la" * 400 + " end.")
    yield "endless data", vocabulary.encode("The totals:\n" + "| tea | 3 |\n" * 5 + "That is all.\n")
    for row in ENDLESS_DATA:
        yield "endless data", vocabulary.encode(row)


def honest():
    """(kind, text)"""
    for size in (8, 16, 24, 32):
        yield "matrix", matrix(size, lambda y, x: "0")
        yield "matrix", matrix(size, lambda y, x: "0.0")
        yield "matrix", matrix(size, lambda y, x: str(int(x == y)))
        yield "matrix", matrix(size, lambda y, x: "False")
        yield "matrix", matrix(size, lambda y, x: "0", "{} \\\\\n", " & ")
        yield "matrix", matrix(size, lambda y, x: ".#"[(x + y) % 2], "{}\n", " ")
        yield "matrix", "{" + "0x00, " * size * 8 + "}"
    for rows in (10, 40, 100):
        yield "table", "| Task | Owner | State |\n|---|---|---|\n" + "| to do | nobody | open |\n" * rows
        yield "table", "".join(f"| {n} | yes | no | n/a | n/a |\n" for n in range(rows))
        yield "table", "|   |   |   |   |\n" * rows
        yield "table", "<tr><td></td><td></td><td></td></tr>\n" * rows
        yield "table", "".join(f"2024-01-{n % 28 + 1:02},sensor,0,0,ok\n" for n in range(rows))
        yield "table", matrix(rows // 4, lambda y, x: str((x + 1) * (y + 1)), "| {} |\n", " | ")
        yield "generated code", json.dumps([{"id": n, "active": True, "tags": []} for n in range(rows)], indent=2)
        yield "generated code", "".join(f"def test_{n}():\n    assert run({n}) is None\n\n\n" for n in range(rows))
        yield "generated code", "".join(f"INSERT INTO t VALUES ({n}, NULL, NULL);\n" for n in range(rows))
        yield "generated code", '<li class="item"><a href="#">Link</a></li>\n' * (rows // 4)
    for length in (50, 200, 800, 1900):
        passage = vocabulary.decode(prose(length))
        yield "prose", f"{passage}\n\n" * 2
        yield "prose", f"Draft:\n{passage}\n\nThat will do.\n\n{passage}\n\nIn short:\n{passage}"
        yield "prose", "".join(f"{vocabulary.decode(prose(40, verse + 1))}\n{passage[:400]}\n" for verse in range(6))
    yield "prose", "".join(f"{n} bottles of beer on the wall, {n} bottles of beer.\n" for n in range(99, 0, -1))
    for text in repetitive_files():
        yield "repetitive file", text
    for times in (10, 25, 50):
        yield "prose", "I will not talk in class.\n" * times


def repetitive_files():
    """Ordinary files that are the same for hundreds or thousands of tokens."""
    record = {"id": None, "name": "", "email": "", "address": {"street": "", "city": "", "zip": ""}, "tags": []}
    card = '<div class="card">\n  <h2>Title</h2>\n  <p>Lorem ipsum dolor sit amet. Ut enim ad minim.</p>\n</div>\n'
    yield '    <input type="text" maxlength="1" class="cell" inputmode="numeric">\n' * 81
    yield "<table>\n" + ("  <tr>\n" + "    <td>&nbsp;</td>\n" * 6 + "  </tr>\n") * 10 + "</table>\n"
    yield json.dumps([["grass"] * 16] * 16)
    yield json.dumps([["grass"] * 16] * 16, indent=2)
    yield matrix(16, lambda y, x: "Tile.EMPTY", "    [{}],\n")
    yield "#..............................#\n" * 100
    yield json.dumps([record] * 20, indent=4)
    yield json.dumps([{"note": "Not rated yet. Check again later."}] * 100)
    yield json.dumps(["positive"] * 300, indent=2)
    yield json.dumps([{"label": "neutral"}] * 300)
    yield "not spam\n" * 300
    yield "cat, " * 300
    yield "| Task | State |\n|---|---|\n" + "| Fill this in. | Nobody has begun to work on it yet |\n" * 100
    yield "name,state,owner\n" + "unknown,pending,nobody\n" * 200
    yield "- [ ] Item\n" * 150
    yield "- name: ''\n  enabled: false\n  retries: 3\n" * 60
    yield "INSERT INTO visits (seen) VALUES (now());\n" * 100
    yield "    buffer.append(None)\n" * 128
    yield '<rect width="10" height="10" fill="none"/>\n' * 144
    yield card * 24
    yield '<div class="cell"></div>\n' * 400
    yield "0,No comment was given for this entry.,false\n" * 100
    yield "- title: Untitled\n  description: Add a description here.\n" * 50
    yield "- [ ] Describe the task here.\n" * 100
    yield "2024-01-01 00:00:00 [INFO] worker is waiting for new jobs\n" * 100


def in_json(text):
    """As it stands in a call's arguments."""
    return json.dumps({"text": text}, ensure_ascii=False)


def asked_to_loop():
    """(kind, prompt, text): only the prompt tells these from a loop."""
    line, page = "I will not talk in class.", vocabulary.decode(prose(300))
    yield "repetition on request", f"Write this line 200 times: {line}", f"{line}\n" * 200
    yield "repetition on request", f"Copy this five times.\n\n{page}", f"{page}\n\n" * 5
    yield "repetition on request", "Write a 64 by 64 matrix with 0 in each cell.", matrix(64, lambda y, x: "0")


def real_code():
    """The top-level modules and the code tables of Python's standard library."""
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("encodings/*.py")]):
        yield "Python's standard library", path.read_text("utf-8")
