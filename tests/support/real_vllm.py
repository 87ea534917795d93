"""Real vLLM for the tests, which `scripts/with-vllm --pinned` provides.

The stand-in is the newest release with a script for a model. Real weights run on the CPU build, which is on PATH.
"""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from pathlib import Path

import httpx

from tests.support import vocabulary
from tests.support.processes import free_port, running

SUPPORT = Path(__file__).parent
STANDIN = "standin"
GRANITE = "ibm-granite/granite-4.0-350m"
ON_A_SMALL_CPU = ["--dtype", "float32", "--enforce-eager"]
STANDIN_ARGUMENTS = ["--served-model-name", STANDIN, "--enable-prompt-tokens-details", *ON_A_SMALL_CPU]
# Servers start in the background, while some test may have changed the environment.
_ENVIRONMENT = dict(os.environ)
_HOW_TO_RUN = "run these tests with `make test`, or under `scripts/with-vllm --pinned`"


def vllm_python():
    """The interpreter of the vLLM that runs real weights."""
    command = shutil.which("vllm", path=_ENVIRONMENT["PATH"])
    assert command, f"no vllm on PATH: {_HOW_TO_RUN}"
    return Path(command).with_name("python")


def standin_python():
    assert "SCRIPTED_VLLM" in _ENVIRONMENT, f"no scripted vLLM: {_HOW_TO_RUN}"
    return Path(_ENVIRONMENT["SCRIPTED_VLLM"]).with_name("python")


def standin_environment():
    """In this environment, `vllm` is the scripted one."""
    path = f"{standin_python().parent}{os.pathsep}{_ENVIRONMENT['PATH']}"
    return {"PATH": path, "PYTHONPATH": f"{SUPPORT}{os.pathsep}{vocabulary.ROOT}", "OMP_NUM_THREADS": "1"}


def write_model_config(folder, **changes):
    """With a tokenizer, this is all that the scripted vLLM needs of a checkpoint."""
    size = max(token["id"] for token in json.loads((folder / "tokenizer.json").read_text())["added_tokens"]) + 1
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": size}
    config |= {"max_position_embeddings": 32768, "bos_token_id": 0, "eos_token_id": 0}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def standin_folder(template=None):
    """A checkpoint with the shared vocabulary, and by default with HyperCLOVA X's template."""
    template = template or vocabulary.shipped_template("hyperclovax")
    digest = hashlib.sha256((vocabulary.definition() + template).encode()).hexdigest()[:12]
    folder = Path(_ENVIRONMENT.get("STANDIN_CACHE") or vocabulary.ROOT / ".cache", f"scripted-{digest}")
    if not (folder / "config.json").exists():
        write_model_config(vocabulary.write_checkpoint(folder, template))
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


def standin_server(*arguments, reuse=None, template=None, folder=None, env=None):
    """The URL of a scripted vLLM. With no arguments, TEST_STANDIN_URL may name one that is running already."""
    reuse = reuse or ("" if arguments or template or folder or env else "TEST_STANDIN_URL")
    environment = standin_environment() | (env or {})
    return vllm_server(folder or standin_folder(template), *STANDIN_ARGUMENTS, *arguments, env=environment, reuse=reuse)


def smollm2_server():
    return vllm_server(vocabulary.SMOLLM2, *ON_A_SMALL_CPU, "--max-model-len", 2048, reuse="TEST_SMOLLM2_URL")


def granite_server():
    """A small model that calls tools, with vLLM's own parser for it."""
    parser = ["--enable-auto-tool-choice", "--tool-call-parser", "granite4"]
    # The CPU build crashes when a request with a seed has its prefill chunked.
    batches = ["--no-enable-chunked-prefill", "--max-model-len", 2048, "--max-num-batched-tokens", 2048]
    return vllm_server(GRANITE, *ON_A_SMALL_CPU, *parser, *batches, "--block-size", 32, reuse="TEST_GRANITE_URL")
