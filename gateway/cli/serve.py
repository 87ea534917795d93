import os
import secrets
import shlex
from pathlib import Path
from typing import Any

import click

from gateway.app.listening import listening
from gateway.app.reloading import Reloader
from gateway.app.server import serve
from gateway.app.workers import serve_with_workers
from gateway.cli.logs import set_up_logging
from gateway.cli.options import combined, model_options, option, settings_from, upstream_options
from gateway.cli.vllm import launch_for, running_launch
from gateway.core.errors import SetupError
from gateway.store.opening import open_store
from gateway.telemetry.output import queued_output
from gateway.telemetry.trace_file import prepare_trace


def _split_at_commas(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    # A value that holds nothing is kept, so that it is refused and does not leave the gateway open.
    return [item for value in values for item in [*filter(None, map(str.strip, value.split(",")))] or [""]]


class _Unsplit(click.types.StringParamType):
    """click would split the environment variable at spaces, which `name: key` holds."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.strip().split("\n")


def _own_port(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    # Kubernetes sets GATEWAY_PORT to a URL in every pod that is near a Service named gateway.
    return None if value and value.startswith("tcp://") else value


def _write_random_key(path: Path) -> None:
    """Its group may read it, so that a Prometheus can."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
            file.write(secrets.token_hex(32))
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None


key_options = combined(
    option(
        "--api-key",
        "api_keys",
        multiple=True,
        type=_Unsplit(),
        callback=_split_at_commas,
        help="A key that clients must send. May be repeated, or hold several with commas between.",
    ),
    option("--api-key-file", type=click.Path(path_type=Path), help="File with one key, or `name: key`, a line."),
)


@click.command("serve")
@click.argument("model", required=False)
@click.argument("vllm_args", nargs=-1, type=click.UNPROCESSED)
@upstream_options
@model_options
@option("--host", help="Address to listen on.  [default: 127.0.0.1]")
@option("--port", metavar="INTEGER", callback=_own_port, help="Port to listen on.  [default: 9000]")
@option("--workers", type=int, help="Processes that serve requests.  [default: 1]")
@key_options
@option("--metrics-key", help="The key for /metrics, once there are API keys.")
@option("--metrics-key-file", type=click.Path(path_type=Path), help="File with that key; made at random if missing.")
@option(
    "--cors-origin",
    "cors_origins",
    multiple=True,
    callback=_split_at_commas,
    help="An origin whose web pages may call the gateway. May be repeated.",
)
@option("--response-store-url", metavar="URL", help="A Redis or Valkey for stored responses.  [default: in memory]")
@option("--trace", type=click.Path(path_type=Path), help="File in which to record every prompt and output.")
@click.option("--print-command", is_flag=True, help="Print the `vllm serve` command for MODEL, and exit.")
def command(model: str | None, vllm_args: tuple[str, ...], print_command: bool, **options: Any) -> None:
    """Serve in front of a running vLLM (--upstream URL), or start one for MODEL.

    Whatever follows `--` goes to `vllm serve`.
    """
    if print_command:
        click.echo(shlex.join(["vllm", *launch_for(settings_from(**options), model, vllm_args).arguments]))
        return
    if (path := options["metrics_key_file"]) and not (path.exists() or options["metrics_key"]):
        _write_random_key(path)
    # A bad key file, like a port that is taken, is found before vLLM starts.
    reloader = Reloader(lambda: settings_from(**options))
    settings = reloader.files.first.settings
    open_store(settings)  # connects to nothing yet
    if settings.trace:
        prepare_trace(settings.trace.expanduser())
    with (
        queued_output(),
        listening(settings) as listeners,
        running_launch(settings, model, vllm_args, wait=False) as launch,
    ):
        if launch:
            reloader.files.adapt_with(launch.agreement.applied_to)
        if settings.workers == 1:
            serve(reloader, listeners[0])
        else:
            serve_with_workers(reloader, listeners, set_up_logging)
