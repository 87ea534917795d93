from typing import Any

import click

from gateway.app.server import serve
from gateway.cli.backend import backend
from gateway.cli.options import model_options, option, settings_from, upstream_options


@click.command("serve")
@click.argument("model", required=False)
@click.argument("vllm_args", nargs=-1, type=click.UNPROCESSED)
@upstream_options
@model_options
@option("--host", help="Address to listen on.  [default: 127.0.0.1]")
@option("--port", type=int, help="Port to listen on.  [default: 9000]")
def command(model: str | None, vllm_args: tuple[str, ...], **options: Any) -> None:
    """Serve in front of a running vLLM (--upstream URL), or start one for MODEL."""
    with backend(settings_from(**options), model, vllm_args, wait=False) as settings:
        serve(settings)
