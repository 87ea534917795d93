import asyncio
import contextlib
import os
import re
from pathlib import Path

import click
import openai

from evaluation.asking import MAX_TOKENS, Asker
from evaluation.items import Item, sample
from evaluation.report import Report
from evaluation.results import Results
from tests.support.processes import gateway_process
from tests.support.real_vllm import vllm_server

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
# vLLM's best flags for that model.
VLLM_FLAGS = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]
_PATIENCE_SECONDS = 4 * 3600  # a CPU is slow


@click.command()
@click.argument("model", default=DEFAULT_MODEL)
@click.option("--wheel", type=click.Path(exists=True, path_type=Path), required=True, help="The bfcl-eval wheel.")
@click.option("--upstream", help="A vLLM that serves MODEL with its tool and reasoning parsers. Else one is started.")
@click.option("--items", "count", default=80, show_default=True, help="Items with reasoning off.")
@click.option("--thinking-items", "thinking_count", default=8, show_default=True, help="Items with reasoning on.")
@click.option("--seed", default=0, show_default=True)
@click.option("--at-once", default=32, show_default=True, help="Items in flight.")
@click.option("--dtype", default="bfloat16", show_default=True, help="Of a vLLM that is started.")
@click.option("--results", "path", type=click.Path(path_type=Path), help="Keeps the replies, and resumes from them.")
def main(
    model: str,
    wheel: Path,
    upstream: str | None,
    count: int,
    thinking_count: int,
    seed: int,
    at_once: int,
    dtype: str,
    path: Path | None,
) -> None:
    """Score MODEL's tool calls through the gateway and through vLLM's own chat endpoint.

    If that vLLM needs a key, set GATEWAY_UPSTREAM_API_KEY.
    """
    if not upstream and model != DEFAULT_MODEL:
        raise click.UsageError("Another model needs --upstream: start vLLM with that model's own parsers.")
    samples = {False: sample(wheel, count, seed), True: sample(wheel, thinking_count, seed)}
    cases = [(item, thinking) for thinking in (True, False) for item in samples[thinking]]  # the long ones first
    path = path or Path(".cache/eval", re.sub(r"[^\w.-]", "_", model) + ".jsonl")
    results = Results(path, {"model": model, "data": wheel.name, "max_tokens": MAX_TOKENS})
    with contextlib.ExitStack() as servers:
        if not upstream:
            flags = [*VLLM_FLAGS, "--dtype", dtype, "--max-model-len", 4096, "--enforce-eager"]
            upstream = servers.enter_context(vllm_server(model, *flags))
        assert upstream
        upstream = upstream.rstrip("/").removesuffix("/v1")
        config = path.with_suffix(".yaml")
        config.write_text(f"timeouts: {{first_token: {_PATIENCE_SECONDS}, idle: {_PATIENCE_SECONDS}}}")
        gateway = servers.enter_context(gateway_process("--upstream", upstream, "--config", config))
        asyncio.run(_ask({"gateway": gateway.url, "vllm": upstream}, model, results, cases, at_once))
    for thinking, items in samples.items():
        if items:
            click.echo("\n".join(["", *Report(items, thinking, results.replies).lines()]))
    click.echo(f"\nThe data is the Berkeley Function Calling Leaderboard's (Apache 2.0). All replies are in {path}.")


async def _ask(
    urls: dict[str, str], model: str, results: Results, cases: list[tuple[Item, bool]], at_once: int
) -> None:
    key = os.environ.get("GATEWAY_UPSTREAM_API_KEY") or "none"
    async with contextlib.AsyncExitStack() as stack:
        clients = {
            way: await stack.enter_async_context(
                openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, timeout=_PATIENCE_SECONDS)
            )
            for way, url in urls.items()
        }
        await Asker(clients, model, results).ask_all(cases, at_once)


if __name__ == "__main__":
    main()
