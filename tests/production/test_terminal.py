"""What `make run` shows on a terminal, and the number format that it picks."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from gateway.launcher import output
from scripts.choose_dtype import GIB, choose_dtype, weight_bytes
from tests.support.processes import GATEWAY
from tests.support.vocabulary import SMOLLM2

LINES = [
    "\x1b[0;36m(APIServer pid=1)\x1b[0;0m \x1b[33mWARNING\x1b[0m 01-02 03:04:05 [cpu.py:224] Slow at 100% load.",
    "(EngineCore pid=2) WARNING 01-02 03:04:09 [cpu.py:224] Slow at 100% load.",
    "(EngineCore pid=2) INFO 01-02 03:04:09 [core.py:1] A prompt says WARNING: 5%| done",
    "Loading safetensors checkpoint shards:  50% Completed | 1/2",
    "Loading safetensors checkpoint shards: 100% Completed | 2/2",
    "(Worker pid=3) ERROR 01-02 03:04:10 [core.py:9] The engine failed.",
    '(Worker pid=3) ERROR 01-02 03:04:10 [core.py:9]   File "core.py", line 9',
    "(Worker pid=3) ERROR 01-02 03:04:10 [core.py:9] ValueError: no memory\x07",
    "INFO:     Application startup complete.",
]


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_a_terminal_gets_progress_and_warnings_and_a_private_file_gets_all(capsys):
    quiet = output.QuietOutput()
    for line in LINES:
        quiet.write(line, echo=True)
    quiet.close()
    assert capsys.readouterr().err.splitlines() == [
        "vllm | WARNING Slow at 100% load.",
        "vllm | Loading safetensors checkpoint shards:  50% Completed | 1/2",
        "vllm | ERROR The engine failed.",
        "vllm | ERROR ValueError: no memory\\x07",
    ]
    assert quiet.path.read_text().splitlines()[1:] == LINES[1:]
    assert quiet.path.parent.stat().st_mode & 0o077 == 0


def test_the_file_is_bounded(monkeypatch):
    monkeypatch.setattr(output, "_FILE_BYTES", 1000)
    quiet = output.QuietOutput()
    for number in range(1000):
        quiet.write(f"line {number}", echo=False)
    quiet.close()
    assert quiet.path.read_text().endswith("line 999\n")
    assert sum(file.stat().st_size for file in quiet.path.parent.iterdir()) <= 2000


def shown_on_a_terminal(*arguments, env):
    screen, terminal = pty.openpty()
    command = [*GATEWAY, "serve", "--port", "0", *arguments]
    assert subprocess.run(command, stderr=terminal, env=os.environ | env, timeout=120).returncode == 2
    os.close(terminal)
    with os.fdopen(screen, errors="replace") as file:
        lines = []
        with pytest.raises(OSError):  # how a terminal tells of its end
            lines.extend(file)
    return "".join(lines)


@pytest.mark.slow
def test_a_failure_points_to_the_file_and_a_flag_shows_all(vllm, hyperclovax_folder):
    vllm.behave(fail="ValueError: no memory for the cache")
    shown = shown_on_a_terminal(hyperclovax_folder, env=vllm.environment)
    assert "vllm | Loading weights" not in shown
    file = Path(re.search(r"no memory for the cache\nAll of its output is in (\S+)", shown)[1])
    assert file.read_text() == "Loading weights\nValueError: no memory for the cache\n"

    shown = shown_on_a_terminal(hyperclovax_folder, "--show-vllm-output", env=vllm.environment)
    assert "vllm | Loading weights" in shown
    assert "vllm.log" not in shown


@pytest.mark.parametrize(
    ("weights", "features", "memory", "dtype"),
    [
        (0.3, {"avx2"}, 16, "float32"),
        (0.3, {"avx2", "avx512_bf16"}, 16, "auto"),
        (3, {"avx2"}, 16, "auto"),
        (3, {"avx2"}, 64, "float32"),
        (16, {"avx2"}, 512, "auto"),
        (0, {"avx2"}, 16, "auto"),
    ],
)
def test_float32_is_for_a_small_model_on_a_cpu_without_bfloat16(weights, features, memory, dtype):
    assert choose_dtype(weights * GIB, features, memory * GIB) == dtype


def test_weights_in_two_formats_count_once(tmp_path):
    for name in ("a.safetensors", "b.safetensors", "pytorch_model.bin", "tokenizer.json"):
        (tmp_path / name).write_bytes(b"x" * 10)
    assert weight_bytes(str(tmp_path)) == 20


@pytest.mark.slow
def test_the_size_of_a_model_on_the_hub():
    assert 250e6 < weight_bytes(SMOLLM2) < 300e6
