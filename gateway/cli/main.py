"""The `gateway` command. Subcommands are imported on use, so that none pays for another's libraries."""

import importlib
import logging
from typing import Any

import click

from gateway.core.errors import SetupError

_COMMANDS = ("serve", "verify", "render", "profiles", "batch")


class _CannotRun(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"gateway.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise _CannotRun(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="vllm-gateway")
def main() -> None:
    """Make any chat model on vLLM work with any OpenAI client."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("gateway").setLevel(logging.INFO)
