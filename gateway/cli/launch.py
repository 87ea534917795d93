import logging
import os
import shlex
import shutil
import signal
from dataclasses import replace

import click

from gateway.cli.agents.setups import KEY_VARIABLE, SETUPS, Setup, find_target
from gateway.cli.options import client_key, gateway_url, option
from gateway.core.errors import SetupError
from gateway.rollouts.paths import ID_RULE, is_id

_PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex", "opencode": "opencode-ai"}
_NO_KEY = "none"  # the agents insist on one


@click.command("launch")
@click.argument("agent", type=click.Choice(list(SETUPS)))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@option("--url", default="http://127.0.0.1:9000", show_default=True, help="The gateway's address.")
@click.option("--model", metavar="NAME", help="The model or alias to use. May be left out when there is one model.")
@option("--api-key", help="The key that the gateway asks for.")
@click.option("--rollout", metavar="ID", help="Record the token ids of the agent's conversations under this id.")
@click.option("--print", "prints", is_flag=True, help="Print the shell command instead of running it.")
def command(
    agent: str,
    args: tuple[str, ...],
    url: str,
    model: str | None,
    api_key: str | None,
    rollout: str | None,
    prints: bool,
) -> None:
    """Start a coding agent against a running gateway. What follows `--` goes to the agent.

    The agent's own settings files are not changed.
    """
    logging.getLogger("httpx").setLevel(logging.WARNING)
    key = client_key(api_key) or _NO_KEY
    if rollout is not None and not is_id(rollout):
        raise SetupError(f"--rollout: {ID_RULE}")
    target = find_target(gateway_url(url), key, model)
    if rollout:
        # A rollout takes no images, so the agent had better not offer to look at them.
        target = replace(target, url=f"{target.url}/rollouts/{rollout}", takes_images=False)
    setup = SETUPS[agent](target)
    words = [agent, *setup.arguments, *args]
    if prints:
        click.echo(_as_shell_command(setup, words, has_key=key != _NO_KEY))
        return
    if not (program := shutil.which(agent)):
        raise SetupError(f"{agent} is not on PATH. Install it with `npm install --global {_PACKAGES[agent]}`.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the agent's commands would inherit that
    try:
        os.execve(program, words, os.environ | setup.environment | {KEY_VARIABLE: key})
    except OSError as error:
        raise SetupError(f"cannot run {program}: {error.strerror}") from None


def _as_shell_command(setup: Setup, words: list[str], *, has_key: bool) -> str:
    """The key itself is not shown."""
    lines = [f'{KEY_VARIABLE}="$GATEWAY_API_KEY"' if has_key else f"{KEY_VARIABLE}={_NO_KEY}"]
    lines += [f"{name}={shlex.quote(value)}" for name, value in setup.environment.items()]
    return " \\\n".join([*lines, shlex.join(words)])
