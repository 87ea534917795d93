"""`gateway check MODEL`."""

import json
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from gateway.checkpoint.files import is_local, newest_checkpoint, read_json
from gateway.cli.options import settings_from
from gateway.core.errors import SetupError
from gateway.models.checkup.examine import Examination, examine_checkpoint
from gateway.models.checkup.files import read_files
from gateway.models.checkup.findings import Finding, listed
from gateway.models.served import ServedModel
from gateway.profiles.library import ProfileLibrary
from gateway.settings import ModelSettings
from gateway.verify.base_model import base_findings
from gateway.verify.example import example_findings, read_examples
from gateway.verify.report import print_examination

_NO_PROMPT = ("no_template", "no_chat_model", "invalid_template", "unusable_template")


def check_checkpoint(source: str, base: str | None, example: Path | None, wants_json: bool, options: Any) -> int:
    """Returns the exit code."""
    try:
        overview, findings = _examine(source, base, example, options)
    except Exception as error:  # Python's own exit code would claim that a fault was found
        if not isinstance(error, SetupError):
            logging.getLogger(__name__).exception("check broke down")
        message = str(error) if isinstance(error, SetupError) else f"could not examine {source}: {error!r}"
        if wants_json:
            _print_json(source, "unreadable", [], message)
        raise SetupError(message) from None
    has_fault = any(finding.severity == "fault" for finding in findings)
    if wants_json:
        _print_json(source, "fail" if has_fault else "pass", findings)
    else:
        print_examination(Console(highlight=False), source, overview, findings)
    return int(has_fault)


def _examine(source: str, base: str | None, example: Path | None, options: Any) -> tuple[dict[str, str], list[Finding]]:
    settings = settings_from(**options)
    examples = read_examples(example) if example else []
    own, library = settings.for_model(source), ProfileLibrary(settings.profile_dirs)
    examined = _load(source, own, library)
    overview, findings = _overview(examined), list(examined.findings)
    if base:
        differences = list(base_findings(examined, _load(base, ModelSettings(), library)))
        overview["Base"] = f"differs from {base}" if differences else f"the template, tokens and stops of {base}"
        findings += differences
    if examples and examined.model and not any(finding.cause in _NO_PROMPT for finding in findings):
        served = ServedModel(source, source, examined.model, None, (settings.defaults, own.defaults))
        found = list(example_findings(examples, served, settings))
        departs = any(finding.severity == "fault" for finding in found)
        overview["Examples"] = f"{len(examples)} read; " + ("not as served" if departs else "each begins as served")
        findings += found
    elif examples:
        overview["Examples"] = "not compared, for lack of a chat template that works"
    return overview, sorted(findings, key=lambda finding: finding.severity != "fault")


def _load(source: str, settings: ModelSettings, library: ProfileLibrary) -> Examination:
    if is_local(source) and not (settings.tokenizer or Path(source).expanduser().exists()):
        raise SetupError(f"the folder {source} does not exist")
    checkpoint = newest_checkpoint(settings.tokenizer or source, settings.tokenizer_revision)
    if not checkpoint.tokenizer_file and (base := _base_of_adapter(source)):
        adapter, checkpoint = checkpoint, newest_checkpoint(base)
        if adapter.template:
            checkpoint = replace(checkpoint, template=adapter.template, tool_template=adapter.tool_template)
    return examine_checkpoint([source, checkpoint.source], checkpoint, settings, library)


def _base_of_adapter(source: str) -> str | None:
    base = read_json(Path(source).expanduser() / "adapter_config.json").get("base_model_name_or_path")
    return base if isinstance(base, str) else None


def _overview(examined: Examination) -> dict[str, str]:
    ends, model = read_files(examined.checkpoint, examined.tokenizer).ends, examined.model
    rows = {"EOS": listed(examined.tokenizer.token_name(end.id) or f"id {end.id}" for end in ends) or "none"}
    if not model:
        return rows
    own, named = examined.checkpoint.template, model.template_name
    template = (named or "its own") if own else "none of its own"
    return {"Profile": f"{model.profile.name}, because {model.profile_reason}", "Template": template} | rows


def _print_json(source: str, result: str, findings: list[Finding], error: str | None = None) -> None:
    report = {"version": 1, "result": result, "model": source, "error": error, "findings": [*map(asdict, findings)]}
    click.echo(json.dumps(report, indent=2))
