"""Real vLLM for the tests. `scripts/with-vllm --pinned` puts it on PATH."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import httpx

from tests.support import vocabulary
from tests.support.processes import free_port, running

SUPPORT = Path(__file__).parent
STANDIN = "standin"
ON_A_SMALL_CPU = ["--dtype", "float32", "--enforce-eager"]
STANDIN_ARGUMENTS = [
    *["--served-model-name", STANDIN, "--logits-processors", "scripted_model:Scripted"],
    *["--enable-prompt-tokens-details", *ON_A_SMALL_CPU],
]
STANDIN_ENVIRONMENT = {"PYTHONPATH": str(SUPPORT), "VLLM_CPU_KVCACHE_SPACE": "1"}
# Servers start in the background, while some test may have changed the environment.
_ENVIRONMENT = dict(os.environ)


def vllm_python():
    command = shutil.which("vllm", path=_ENVIRONMENT["PATH"])
    assert command, "no vllm on PATH: run these tests with `make test`, or under `scripts/with-vllm --pinned`"
    return Path(command).with_name("python")


def standin_folder(template=None):
    """Tiny weights with the shared vocabulary, and by default with HyperCLOVA X's template."""
    template = template or vocabulary.shipped_template("hyperclovax")
    digest = hashlib.sha256((vocabulary.definition() + template).encode()).hexdigest()[:12]
    folder = Path(_ENVIRONMENT.get("STANDIN_CACHE") or vocabulary.ROOT / ".cache", f"standin-{digest}")
    if not (folder / "model.safetensors").exists():
        vocabulary.write_checkpoint(folder, template)
        subprocess.run([vllm_python(), SUPPORT / "scripted_model.py", folder], check=True, capture_output=True)
    return folder


@contextlib.contextmanager
def standin_rules(*rules):
    """Have the stand-in answer prompts that hold all of some texts. Each rule is (texts, output)."""
    folder = standin_folder()
    if url := os.environ.get("TEST_STANDIN_URL"):
        folder = Path(httpx.get(f"{url}/v1/models", trust_env=False).json()["data"][0]["root"])
    file = folder / "rules" / f"{uuid.uuid4()}.json"
    file.parent.mkdir(exist_ok=True)
    draft = file.with_suffix(".draft")
    draft.write_text(
        json.dumps([{"prompt_has": texts, "script": vocabulary.encode(output)} for texts, output in rules])
    )
    draft.rename(file)
    try:
        yield
    finally:
        file.unlink()


@contextlib.contextmanager
def vllm_server(model, *arguments, env=None, reuse=""):
    """The URL of `vllm serve`. The environment variable `reuse` may name one that is running already."""
    if url := os.environ.get(reuse):
        yield url
        return
    vllm_python()
    port = free_port()
    command = ["vllm", "serve", model, "--host", "127.0.0.1", "--port", port, *arguments]
    with running(command, port, env=_ENVIRONMENT | (env or {}), cwd=vocabulary.ROOT) as server:
        server.wait_for("/health", seconds=500)
        yield server.url


def standin_server(*arguments, reuse="TEST_STANDIN_URL", template=None):
    return vllm_server(standin_folder(template), *STANDIN_ARGUMENTS, *arguments, env=STANDIN_ENVIRONMENT, reuse=reuse)


def smollm2_server():
    return vllm_server(vocabulary.SMOLLM2, *ON_A_SMALL_CPU, "--max-model-len", 2048, reuse="TEST_SMOLLM2_URL")
