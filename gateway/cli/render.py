from typing import Any, BinaryIO

import click
from rich.console import Console

from gateway import exact_json
from gateway.apis.body import parse_body
from gateway.cli.options import model_options, settings_from
from gateway.cli.plan_display import plan_as_json, plan_request, print_plan
from gateway.core.errors import GatewayError, SetupError


@click.command("render")
@click.argument("request", type=click.File("rb"))
@click.argument("model", required=False)
@model_options
@click.option("--max-model-len", type=click.IntRange(1), metavar="TOKENS", help="The context length that vLLM has.")
@click.option("--json", "wants_json", is_flag=True, help="Print the result as JSON.")
def command(request: BinaryIO, model: str | None, max_model_len: int | None, wants_json: bool, **options: Any) -> None:
    """Show what vLLM would be sent for a chat request. Needs no server.

    REQUEST is a JSON file, or - for standard input. The model is MODEL (a hub name or a folder), --tokenizer, or the
    one that the request names.
    """
    settings = settings_from(**options)
    try:
        plan = plan_request(parse_body(request.read(), settings.limits.nesting), model, settings, max_model_len)
    except GatewayError as error:
        raise SetupError(f"the gateway would refuse this request: {error.message}") from None
    if wants_json:
        click.echo(exact_json.dumps(plan_as_json(plan)))
    else:
        print_plan(Console(highlight=False), plan)
