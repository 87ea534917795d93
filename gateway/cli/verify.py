import asyncio
import contextlib
import logging
import sys
from pathlib import Path
from typing import Any

import click
import orjson
from rich.console import Console

from gateway.cli.options import model_options, settings_from, upstream_options
from gateway.cli.vllm import running_vllm
from gateway.core.errors import SetupError
from gateway.models.checkup.logged import findings_log
from gateway.verify.conversations import BUILT_IN, read_conversations
from gateway.verify.findings import ModelReport, exit_code
from gateway.verify.report import as_json, print_model, print_result
from gateway.verify.run import verify


@click.command("verify")
@click.argument("model", required=False)
@click.argument("vllm_args", nargs=-1, type=click.UNPROCESSED)
@upstream_options
@model_options
@click.option(
    "--max-tokens", type=click.IntRange(1), default=64, show_default=True, help="Most tokens to compare in an answer."
)
@click.option(
    "--requests",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Your own chat requests, as JSON or JSONL, in place of the built-in ones.",
)
@click.option("--json", "wants_json", is_flag=True, help="Print the report as JSON.")
def command(
    model: str | None,
    vllm_args: tuple[str, ...],
    max_tokens: int,
    requests: Path | None,
    wants_json: bool,
    **options: Any,
) -> None:
    """Prove that chat through the gateway equals vLLM's /v1/completions.

    Checks a running vLLM (--upstream URL), or starts one for MODEL. Also examines the checkpoint as `gateway check`
    does, and prints the model's answers. Exits with 1 for a fault, and with 2 if it could not check.
    """
    conversations = read_conversations(requests) if requests else BUILT_IN
    console = Console(highlight=False)

    def show(report: ModelReport) -> None:
        if not wants_json:
            print_model(console, report)

    # The report says all that these would.
    for name in ("catalog", "replica_checks"):
        logging.getLogger(f"gateway.models.{name}").setLevel(logging.CRITICAL)
    findings_log.setLevel(logging.CRITICAL)
    logging.getLogger("gateway.upstream.watched").setLevel(logging.CRITICAL)
    with (
        running_vllm(settings_from(**options), model, vllm_args) as settings,
        contextlib.nullcontext() if wants_json else console.status("Verifying"),
    ):
        try:
            reports = asyncio.run(verify(settings, conversations, max_tokens, show))
        except SetupError:
            raise
        except Exception as error:  # Python's own exit code would claim that a fault was found
            logging.getLogger(__name__).exception("verify broke down")
            raise SetupError(f"could not verify: {error!r}") from None
    if wants_json:
        click.echo(orjson.dumps(as_json(reports), option=orjson.OPT_INDENT_2))
    else:
        print_result(console, reports)
    sys.exit(exit_code(reports))
