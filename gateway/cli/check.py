from pathlib import Path
from typing import Any

import click

from gateway.app.snapshot import Snapshot
from gateway.cli.options import model_options, settings_from
from gateway.cli.serve import key_options
from gateway.core.errors import SetupError
from gateway.documents import read_text
from gateway.models.examples import wrong_operator_examples
from gateway.template.chat_template import ChatTemplate
from gateway.upstream.transport import Address


@click.command("check")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@model_options
@key_options
def command(file: Path | None, **options: Any) -> None:
    """Validate a config FILE with its key files, templates and profiles, and run the profiles' examples.

    Needs no server and no network. Exits with 1 for a wrong example, and with 2 for a file that is not valid.
    """
    options["config"] = file or options["config"]
    if not (options["config"] or options["profile_dirs"]):
        raise click.UsageError("name a config FILE, or a folder of profiles with --profile-dir")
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
