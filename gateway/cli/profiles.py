import asyncio
from typing import Any

import click

from gateway.checkpoint.files import Checkpoint, load_checkpoint
from gateway.cli.options import model_options, option, settings_from
from gateway.core.errors import SetupError, UpstreamError
from gateway.core.record import Observer
from gateway.models.model import LoadedModel
from gateway.profiles.library import FALLBACK, ProfileLibrary
from gateway.profiles.schema import History
from gateway.settings import Settings
from gateway.upstream.pool import Pool


@click.command("profiles")
@click.argument("model", required=False)
@model_options
@option("--upstream", "upstreams", multiple=True, metavar="URL", help="A running vLLM, whose models to explain.")
@option("--upstream-api-key", help="The key that vLLM asks for.")
def command(model: str | None, **options: Any) -> None:
    """List the profiles, or say which one a model gets, and why.

    The model is MODEL (a hub name or a folder), --tokenizer, or each one that --upstream serves.
    """
    settings = settings_from(**options)
    library = ProfileLibrary(settings.profile_dirs)
    if source := model or (None if options["upstreams"] else options["tokenizer"]):
        models = {source: source}
    else:
        models = asyncio.run(_served(settings)) if options["upstreams"] else {}
    explanations = [_explain(name, root, settings, library) for name, root in models.items()]
    click.echo("\n\n".join(explanations) or _listing(library))


def _listing(library: ProfileLibrary) -> str:
    width = max(map(len, library.profiles))
    return "\n".join(
        f"{name:{width}}  {profile.description}{'' if library.is_built_in(name) else f' ({library.file(name)})'}"
        for name, profile in library.profiles.items()
    )


async def _served(settings: Settings) -> dict[str, str]:
    """Each served name with its checkpoint; a LoRA adapter has its parent's."""
    pool = Pool(settings, Observer())
    try:
        for replica in pool.replicas:
            try:
                await pool.check(replica)
            except UpstreamError as error:
                raise SetupError(f"could not list the models of {replica.url}: {error.message}") from None
        models = pool.listed_models()
        return {name: models.get(listed.parent or "", listed).root for name, listed in models.items()}
    finally:
        await pool.close()


def _explain(name: str, root: str, settings: Settings, library: ProfileLibrary) -> str:
    own = settings.for_model(name, root)
    try:
        checkpoint = load_checkpoint(own.tokenizer or root, own.tokenizer_revision)
        problem = None if checkpoint.tokenizer_file else f"{checkpoint.source} has no tokenizer.json"
    except SetupError as error:
        checkpoint, problem = Checkpoint(), str(error)
        if own.tokenizer or library.select(own.profile, None, [root, name]).profile.name == FALLBACK:
            raise
    # Nothing shown here needs the tokenizer, which takes seconds to load.
    model = LoadedModel([root, name, checkpoint.source], checkpoint, None, own, library)
    profile = model.profile
    if model.lacks_template:
        problem = problem or "it has no chat template"
    elif (own.route or profile.route) == "chat":
        problem = problem or "its profile or the config says so"
    usual = History()
    unusual = [f"{key}={value}" for key, value in profile.history if value != getattr(usual, key)]
    thinking = "can be switched" if model.has_thinking_switch else "yes, with no switch" if model.thinks else "no"
    facts = {
        "file": library.file(profile.name),
        "route": f"chat: {problem}" if problem else "token",
        "template": model.template_name or ("vLLM's" if model.lacks_template else "the checkpoint's"),
        "thinking": thinking,
        "tools": "yes" if profile.calls else "no",
        "history": ", ".join(unusual) or "as it comes",
    }
    heading = f"{name} gets the profile {profile.name}, because {model.profile_reason}."
    return "\n".join([heading, *(f"  {key + ':':10}{value}" for key, value in facts.items())])
