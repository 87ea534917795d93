import asyncio
import logging
from dataclasses import replace
from typing import Any, NamedTuple

import click
import yaml

from gateway.checkpoint.files import Checkpoint, load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer
from gateway.cli.options import model_options, option, settings_from
from gateway.core.errors import SetupError, UpstreamError
from gateway.core.record import Observer
from gateway.models.adapters import own_templates
from gateway.models.examples import as_read, wrong_operator_examples
from gateway.models.model import LoadedModel
from gateway.profiles.library import FALLBACK, ProfileLibrary
from gateway.profiles.schema import History
from gateway.settings import Settings
from gateway.terminal import visible
from gateway.upstream.pool import Pool

log = logging.getLogger(__name__)


class _Source(NamedTuple):
    name: str
    root: str  # of the checkpoint; a LoRA adapter has its parent's
    parent: str | None = None
    adapter: str | None = None  # where the adapter's own files are


@click.command("profiles")
@click.argument("model", required=False)
@model_options
@option("--upstream", "upstreams", multiple=True, metavar="URL", help="A running vLLM, whose models to explain.")
@option("--upstream-api-key", help="The key that vLLM asks for.")
@click.option("--yaml", "wants_yaml", is_flag=True, help="Print the model's profile, to edit and keep.")
def command(model: str | None, wants_yaml: bool, **options: Any) -> None:
    """List the profiles, or say which one a model gets, and why.

    The model is MODEL (a hub name or a folder), --tokenizer, or each one that --upstream serves.
    """
    settings = settings_from(**options)
    library = ProfileLibrary(settings.profile_dirs)
    for line in wrong_operator_examples(library):
        log.warning("%s", line)
    if source := model or (None if options["upstreams"] else options["tokenizer"]):
        models = [_Source(source, source)]
    else:
        models = asyncio.run(_served(settings)) if options["upstreams"] else []
    if wants_yaml:
        if len(models) != 1:
            raise click.UsageError("--yaml prints the profile of one model. Name it as MODEL.")
        click.echo(_as_yaml(_load(models[0], settings, library)[0]), nl=False)
        return
    explanations = [_explain(each, settings, library) for each in models]
    click.echo("\n\n".join(explanations) or _listing(library))


def _listing(library: ProfileLibrary) -> str:
    width = max(map(len, library.profiles))
    return "\n".join(
        f"{name:{width}}  {profile.description}{'' if library.is_built_in(name) else f' ({library.file(name)})'}"
        for name, profile in library.profiles.items()
    )


async def _served(settings: Settings) -> list[_Source]:
    pool = Pool(settings, Observer())
    try:
        for replica in pool.replicas:
            try:
                await pool.check(replica)
            except UpstreamError as error:
                raise SetupError(f"could not list the models of {replica.url}: {error.message}") from None
        sources = []
        for name, listed in pool.listed_models().items():
            parent = pool.replicas_of(name)[0].parent_of(listed)
            is_adapter = parent is not listed
            sources.append(
                _Source(name, parent.root, parent.name, listed.root) if is_adapter else _Source(name, listed.root)
            )
        return sources
    finally:
        await pool.close()


def _load(source: _Source, settings: Settings, library: ProfileLibrary) -> tuple[LoadedModel, str | None]:
    """The model, and what keeps it off the token route."""
    name, root, parent, adapter = source
    own, tokenizer, problem = settings.for_model(*filter(None, [name, adapter, parent, root])), None, None
    try:
        checkpoint = load_checkpoint(own.tokenizer or root, own.tokenizer_revision)
    except SetupError as error:
        checkpoint, problem = Checkpoint(), str(error)
        if own.tokenizer or library.select(own.profile, None, [root, name]).profile.name == FALLBACK:
            raise
    try:
        tokenizer = None if problem else load_tokenizer(checkpoint)
    except SetupError as error:
        problem = str(error)
    if adapter and not own.chat_template and (templates := own_templates(adapter, own.tokenizer or root)):
        checkpoint = replace(checkpoint, template=templates[0], tool_template=templates[1], source=adapter)
    model = LoadedModel([root, name, checkpoint.source], checkpoint, tokenizer, own, library)
    profile = model.profile
    if model.lacks_template:
        problem = problem or "it has no chat template"
    elif (own.route or profile.route) == "chat":
        problem = problem or "its profile or the config says so"
    return model, problem


def _as_yaml(model: LoadedModel) -> str:
    """Whole, with nothing inherited. It has no `match`, so that it cannot take other models over."""
    profile = model.origin.profile
    if model.origin.is_derived and model.vocabulary:
        ends = [model.vocabulary.tokenizer.decode([token_id]) for token_id in model.vocabulary.stop_ids]
        examples = {example.output: as_read(profile, example, ends) for example in profile.examples}
        profile = profile.model_copy(update={"examples": list(examples.values())})
    document = profile.model_dump(mode="json", exclude_defaults=True, exclude={"name", "match"})
    # A switch that is stated at its default still overrules what trying the template finds.
    if history := profile.history.model_dump(mode="json", exclude_unset=True):
        document["history"] = history
    heading = "# Save this as profiles/NAME.yaml, and pass --profile-dir profiles --profile NAME.\n"
    return heading + yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Line breaks in markers count, so they are written as escapes."""
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)


def _explain(source: _Source, settings: Settings, library: ProfileLibrary) -> str:
    model, problem = _load(source, settings, library)
    files = "the adapter's" if model.checkpoint.source == source.adapter else "the checkpoint's"
    profile, origin, usual = model.profile, model.origin, History()
    unusual = [f"{key}={value}" for key, value in profile.history if value != getattr(usual, key)]
    thinking = "can be switched" if model.has_thinking_switch else "yes, with no switch" if model.thinks else "no"
    facts = {
        "file": "none; --yaml prints one" if origin.is_derived else library.file(profile.name),
        "route": f"chat: {problem}" if problem else "token",
        "template": model.template_name or ("vLLM's" if model.lacks_template else files),
        "thinking": thinking,
        "tools": "yes" if profile.calls else "by vLLM's parser, or else in the common syntax",
        "history": ", ".join(unusual) or "as it comes",
    }
    heading = f"{source.name} gets the profile {profile.name}, because {model.profile_reason}."
    lines = [f"  {key + ':':10}{value}" for key, value in facts.items()]
    lines += [f"  too costly: {origin.costliness}"] if origin.costliness else []
    lines += [f"  not derived: {visible(gap)}" for gap in origin.gaps]
    lines += [f"  misread: {sample}: {visible(how)}" for sample, how in origin.misread.items()]
    return "\n".join([heading, *lines])
