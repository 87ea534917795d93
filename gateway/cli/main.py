"""The `gateway` command. Subcommands are imported on use, so that none pays for another's libraries."""

import gc
import importlib
from typing import Any

import click

from gateway.cli.logs import set_up_logging
from gateway.core.errors import SetupError

_COMMANDS = ("serve", "launch", "check", "verify", "render", "parse", "trace", "inspect", "replay", "profiles", "batch")


class _CannotRun(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        gc.disable()  # importing makes many objects and no garbage, and looking for some slows the start
        try:
            command: click.Command = importlib.import_module(f"gateway.cli.{cmd_name}").command
        finally:
            gc.freeze()
            gc.enable()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise _CannotRun(str(error)) from None
        except click.NoSuchOption as error:
            if error.ctx and any(parameter.name == "vllm_args" for parameter in error.ctx.command.params):
                hint = f"vLLM's own flags go after `--`: MODEL -- {error.option_name} ..."
                raise click.UsageError(f"{error.format_message()}\n{hint}", error.ctx) from None
            raise


@click.group(cls=_Commands)
@click.version_option(package_name="vllm-gateway")
def main() -> None:
    """Make any chat model on vLLM work with any OpenAI client."""
    set_up_logging()
