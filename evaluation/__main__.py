import asyncio
import contextlib
import json
import os
import re
from functools import partial
from pathlib import Path

import click
import openai

from evaluation.asking import MAX_TOKENS, Asker
from evaluation.items import Json
from evaluation.report import Report
from evaluation.results import Results
from evaluation.suites import NAMES, suite_named
from tests.support.processes import Process, gateway_process
from tests.support.real_vllm import GRANITE, granite_server

_PATIENCE_SECONDS = 4 * 3600  # a CPU is slow


@click.command()
@click.argument("model", default=GRANITE)
@click.option("--wheel", type=click.Path(exists=True, path_type=Path), required=True, help="The bfcl-eval wheel.")
@click.option("--upstream", help="A vLLM that serves MODEL with its tool and reasoning parsers. Else one is started.")
@click.option("--suite", "names", type=click.Choice(NAMES), multiple=True, default=NAMES[:3], show_default=True)
@click.option("--items", "count", default=48, show_default=True, help="The most items of each suite.")
@click.option("--longest", default=1500, show_default=True, help="The most characters of a live item.")
@click.option("--samples", default=3, show_default=True, help="Replies to each item in each way.")
@click.option("--temperature", default=1.0, show_default=True, help="At 0 the gateway draws no call again.")
@click.option("--seed", default=0, show_default=True, help="Chooses the items.")
@click.option("--at-once", default=48, show_default=True, help="Requests in flight.")
@click.option("--results", "path", type=click.Path(path_type=Path), help="Keeps the replies, and resumes from them.")
def main(
    model: str,
    wheel: Path,
    upstream: str | None,
    names: tuple[str, ...],
    count: int,
    longest: int,
    samples: int,
    temperature: float,
    seed: int,
    at_once: int,
    path: Path | None,
) -> None:
    """Score MODEL's tool calls through the gateway and through vLLM's own chat endpoint.

    If that vLLM needs a key, set GATEWAY_UPSTREAM_API_KEY. Requests have a seed, with which vLLM 0.32's CPU build
    crashes unless it has --no-enable-chunked-prefill.
    """
    if not upstream and model != GRANITE:
        raise click.UsageError("Another model needs --upstream: start vLLM with that model's own parsers.")
    suites = [suite_named(name, wheel, count, seed, longest) for name in names]
    path = path or Path(".cache/eval", re.sub(r"[^\w.-]", "_", model) + ".jsonl")
    results = Results(path, {"model": model, "data": wheel.name, "max_tokens": MAX_TOKENS, "temperature": temperature})

    async def ask(urls: dict[str, str], gateway: Process) -> None:
        key = os.environ.get("GATEWAY_UPSTREAM_API_KEY") or "none"
        connect = partial(openai.AsyncOpenAI, api_key=key, timeout=_PATIENCE_SECONDS, max_retries=0)
        async with contextlib.AsyncExitStack() as stack:
            clients = {
                name: await stack.enter_async_context(connect(base_url=f"{url}/v1")) for name, url in urls.items()
            }
            asker = Asker(clients, model, temperature, results, partial(_logged, gateway))
            await asker.ask_all(suites, samples, at_once)

    with contextlib.ExitStack() as servers:
        upstream = (upstream or servers.enter_context(granite_server())).rstrip("/").removesuffix("/v1")
        config = path.with_suffix(".yaml")
        config.write_text(f"timeouts: {{first_token: {_PATIENCE_SECONDS}, idle: {_PATIENCE_SECONDS}}}")
        gateway = servers.enter_context(gateway_process("--upstream", upstream, "--config", config))
        asyncio.run(ask({"gateway": gateway.url, "vllm": upstream}, gateway))
    for suite in suites:
        click.echo("\n".join(["", *Report(suite, samples, results.replies).lines()]))
    click.echo(f"\nBFCL is the Berkeley Function Calling Leaderboard (Apache 2.0). All replies are in {path}.")


async def _logged(gateway: Process, request_id: str) -> Json:
    """The line is written once the reply has left."""
    async with asyncio.timeout(60):
        while not (found := re.search(rf'"request_id":"{request_id}",(.*)\n', gateway.log)):
            await asyncio.sleep(0.1)
    line: Json = json.loads("{" + found[1])
    return line


if __name__ == "__main__":
    main()
