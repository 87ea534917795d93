import sys
from pathlib import Path
from typing import Any

import click

from gateway.app.snapshot import Snapshot
from gateway.checkpoint.files import CHECKPOINT_FILES, read_json
from gateway.cli.check_checkpoint import check_checkpoint
from gateway.cli.options import model_options, settings_from
from gateway.cli.serve import key_options
from gateway.core.errors import SetupError
from gateway.documents import read_text
from gateway.models.examples import wrong_operator_examples
from gateway.template.chat_template import ChatTemplate
from gateway.upstream.transport import Address

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json")


@click.command("check")
@click.argument("target", required=False, metavar="[MODEL | CONFIG]")
@click.option("--base", metavar="MODEL", help="Also show what differs from this base model.")
@click.option(
    "--example",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also compare a training example, as text or messages, with the served prompt.",
)
@click.option("--json", "wants_json", is_flag=True, help="Print the findings about MODEL as JSON.")
@model_options
@key_options
def command(target: str | None, base: str | None, example: Path | None, wants_json: bool, **options: Any) -> None:
    """Examine a checkpoint, or validate a config. Needs no server and no weights.

    MODEL is a folder or a hub name. Exits with 1 for a fault in its template, tokens or stops, and with 2 if it cannot
    be read.

    CONFIG is a file, which is validated with its key files, templates and profiles. Exits with 1 for a profile's wrong
    example, and with 2 for a file that is not valid.
    """
    if target and _is_of_a_checkpoint(Path(target)):
        target = str(Path(target).parent)
    if target and not _is_config(Path(target)):
        sys.exit(check_checkpoint(target, base, example, wants_json, options))
    if base or example or wants_json:
        raise click.UsageError("--base, --example and --json are for a MODEL: a folder or a hub name")
    options["config"] = Path(target) if target else options["config"]
    if not (options["config"] or options["profile_dirs"]):
        raise click.UsageError("name a MODEL, a CONFIG file, or a folder of profiles with --profile-dir")
    _check_config(options)


def _is_of_a_checkpoint(path: Path) -> bool:
    """One of a checkpoint's own files stands for its folder."""
    is_named_so = path.name in CHECKPOINT_FILES or path.suffix == ".safetensors"
    if not (is_named_so and path.is_file() and path.with_name("tokenizer_config.json").is_file()):
        return False
    return path.name != "config.json" or "model_type" in read_json(path)


def _is_config(path: Path) -> bool:
    return not path.is_dir() and (path.exists() or path.suffix in _CONFIG_SUFFIXES)


def _check_config(options: dict[str, Any]) -> None:
    snapshot = Snapshot.of(settings_from(**options))
    for upstream in snapshot.settings.upstreams:
        Address(upstream, "")  # loads its certificate
    _compile_templates(snapshot)
    wrong = wrong_operator_examples(snapshot.library)
    for warning in snapshot.warnings():
        if warning not in wrong:
            click.echo(f"warning: {warning}", err=True)
    if wrong:
        raise click.ClickException("\n".join(wrong))
    click.echo(_summary(snapshot))


def _compile_templates(snapshot: Snapshot) -> None:
    library = snapshot.library
    paths = {path for path in snapshot.model_files if path.suffix not in (".yaml", ".yml")}
    for name, profile in library.profiles.items():
        try:
            paths.update(map(library.template_path, filter(None, [profile.chat_template, profile.fallback_template])))
        except SetupError as error:
            raise SetupError(f"{library.file(name)}: {error}") from None
    for path in sorted(paths):
        source = read_text(path)
        try:
            ChatTemplate(source)
        except SetupError as error:
            raise SetupError(f"{path}: {error}") from None


def _summary(snapshot: Snapshot) -> str:
    settings, library = snapshot.settings, snapshot.library
    own = [profile for name, profile in library.profiles.items() if not library.is_built_in(name)]
    counts = {
        "upstreams": len(settings.upstreams),
        "API keys": len(snapshot.keys),
        "aliases": len(settings.aliases),
        "profiles of your own": len(own),
        "examples": sum(len(profile.examples) for profile in own),
    }
    return f"OK ({', '.join(f'{name}: {count}' for name, count in counts.items())})"
