import asyncio
import subprocess
import sys
import zipfile

import httpx
import pytest

from tests.support import vocabulary
from tests.support.processes import free_port, running
from tests.support.serving import HELLO


@pytest.mark.slow
async def test_the_wheel_serves_outside_the_checkout(start_fake, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=vocabulary.ROOT, check=True
    )
    wheel = zipfile.ZipFile(next(tmp_path.glob("vllm_gateway-*.whl")))
    wheel.extractall(tmp_path / "site")
    page = {f"gateway/inspector/page/{file.name}" for file in (vocabulary.ROOT / "gateway/inspector/page").iterdir()}
    assert page | {"gateway/docs/changes.md", "gateway/docs/repairs.md"} <= set(wheel.namelist())
    # A checkpoint with no template needs both a shipped profile and a shipped template.
    fake = await start_fake(vocabulary.write_checkpoint(tmp_path / "gemma-2-9b-tuned", None, bos="<bos>"))
    program = "import gateway.cli.main as cli; print(cli.__file__, flush=True); cli.main()"
    port = free_port()
    with running(
        [sys.executable, "-c", program, "serve", "--upstream", fake.url, "--port", port], port, cwd=tmp_path / "site"
    ) as gateway:
        await asyncio.to_thread(gateway.wait_for, "/ready")
        async with httpx.AsyncClient(trust_env=False) as client:
            response = await client.post(f"{gateway.url}/v1/chat/completions", json={"messages": HELLO})
        assert str(tmp_path / "site") in gateway.log
    assert response.json()["choices"][0]["message"]["content"] == "Hi."
    assert vocabulary.decode(fake.received[0].body["prompt"]).startswith("<bos><start_of_turn>user\nHello.")
