import logging
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import uvloop

from gateway import exact_json
from gateway.batch import preview
from gateway.batch.forms import RowOptions
from gateway.batch.job import Job, JobOptions, open_job
from gateway.batch.journal import Status
from gateway.batch.output import OutputFile, is_standard_output, open_output
from gateway.batch.progress import Tally
from gateway.batch.runner import Runner
from gateway.batch.sources import Source
from gateway.cli.options import model_options, settings_from, upstream_options
from gateway.cli.vllm import launch_for, running_vllm
from gateway.core.errors import GatewayError, SetupError
from gateway.core.turn import Json
from gateway.documents import read_text
from gateway.settings import Settings, StartedUpstream

log = logging.getLogger(__name__)

_RESUMES = "The same command resumes the job."
_CANNOT_RESUME = "Rows are missing. Only a job that writes a file can be resumed."


@click.command("batch")
@click.argument("location", metavar="INPUT")
@click.argument("vllm_args", nargs=-1, type=click.UNPROCESSED, metavar="[-- VLLM_ARGS]")
@click.option(
    "--output",
    "-o",
    type=click.Path(path_type=Path, readable=False),
    help="File to write: JSON Lines, or .csv, .xlsx or .parquet. - for standard output.",
)
@click.option("--overwrite", is_flag=True, help="Replace a finished output, or another job's unfinished one.")
@click.option("--model", help="Model to start vLLM for. With --upstream, which of its models to use.")
@click.option("--encoding", help="Encoding of INPUT, such as cp932 or cp949.  [default: UTF-8 or UTF-16]")
@click.option("--split", help="Split of an hf:// dataset.  [default: the only one, or train]")
@click.option("--subset", help="Subset (config) of an hf:// dataset.")
@click.option("--sheet", help="Sheet of an .xlsx workbook.  [default: the first]")
@click.option("--column", help="Column that holds the prompt, or a path such as data.text.  [default: a usual one]")
@click.option("--prompt", help="Jinja template for the prompt, such as 'Translate: {{ text }}'.")
@click.option("--prompt-file", type=click.Path(path_type=Path), help="File with such a template.")
@click.option("--system", help="System message for every row.  [default: the column `system`]")
@click.option("--output-field", default="output", show_default=True, help="Name of the field for the answer.")
@click.option("--keep", multiple=True, metavar="COLUMNS", help="Write only these columns, such as id,output.")
@click.option("--details", is_flag=True, help="Add finish_reason, stop_reason and usage to each row.")
@click.option("--temperature", type=click.FloatRange(0), help="Sampling temperature.")
@click.option("--top-p", type=click.FloatRange(0, 1, min_open=True), help="Nucleus sampling's share.")
@click.option("--max-tokens", type=click.IntRange(1), help="Most tokens for a row's answer, reasoning included.")
@click.option("--seed", type=int, help="Seed of each row's request.")
@click.option("--extra-body", metavar="JSON", help="Further fields for each chat request.")
@click.option("--concurrency", type=click.IntRange(1), default=128, show_default=True, help="Rows in flight.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Take only the first N rows.")
@click.option("--dry-run", is_flag=True, help="Check the input and show the first prompts. Generates nothing.")
@upstream_options
@model_options
def command(
    vllm_args: tuple[str, ...], output: Path | None, overwrite: bool, concurrency: int, dry_run: bool, **options: Any
) -> None:
    """Run each row of INPUT through a model.

    INPUT is a file of JSON, JSON Lines, CSV, TSV, text, .xlsx, Parquet or Arrow; - for standard input; or hf://NAME
    for a dataset. After any interruption, the same command resumes a job that writes a file.
    """
    order = _take_order(options)
    settings = settings_from(**options).model_copy(update={"background_tasks": False})
    if vllm_args and (settings.upstreams or not order.model or not vllm_args[0].startswith("-")):
        raise click.UsageError(
            f"unexpected {vllm_args[0]!r}. There is one INPUT, and vLLM's flags go with --model, after a --."
        )
    if dry_run:
        try:
            raise SystemExit(_dry_run(order, settings, vllm_args))
        except OSError as error:
            raise click.ClickException(f"cannot write: {error.strerror}") from None
    if not output:
        raise click.UsageError("name the file to write with --output, or - for standard output.")
    if not (settings.upstreams or order.model):
        raise click.UsageError("name a running vLLM with --upstream URL, or a model to start one for with --model.")
    name, advice = ("standard output", _CANNOT_RESUME) if is_standard_output(output) else (output, _RESUMES)
    try:
        with open_output(output, order.source.location, overwrite) as out:
            plain = out.journal.has_plain_rules
            if plain and not overwrite:
                order = replace(order, source=replace(order.source, plain=True))
            with open_job(order, settings, out.path.parent, plain) as job:
                raise SystemExit(_run(job, out, settings, vllm_args, concurrency))
    except BrokenPipeError:
        raise  # the reader has had enough, as `head` does, and click ends quietly
    except OSError as error:
        raise click.ClickException(f"cannot write {name}: {error.strerror}. {advice}") from None
    except KeyboardInterrupt:
        click.echo(f"Interrupted. {advice}", err=True)
        raise SystemExit(128 + signal.SIGINT) from None


def _take_order(options: dict[str, Any]) -> JobOptions:
    """Takes the job's own options out, and leaves those that name a model."""

    def take(*names: str) -> Json:
        return {name: options.pop(name) for name in names}

    if sum(options[name] is not None for name in ("column", "prompt", "prompt_file")) > 1:
        raise click.UsageError("give only one of --column, --prompt and --prompt-file.")
    if not options["output_field"].strip():
        raise click.UsageError("--output-field needs a name.")
    for name in ("prompt", "system", "output_field"):
        if any("\ud800" <= character <= "\udfff" for character in options[name] or ""):
            raise click.UsageError(f"--{name.replace('_', '-')} is not UTF-8 text.")
    if prompt_file := options.pop("prompt_file"):
        options["prompt"] = read_text(prompt_file)
    sampling = take("temperature", "top_p", "max_tokens", "seed")
    body = _extra_body(options.pop("extra_body"))
    if sampling["max_tokens"]:
        body.pop("max_completion_tokens", None)
    body |= {name: value for name, value in sampling.items() if value is not None}
    source = Source(**take("location", "encoding", "split", "subset", "sheet"))
    rows = RowOptions(body=body, **take("column", "prompt", "system", "output_field", "details", "keep"))
    return JobOptions(source, rows=rows, **take("model", "limit"))


def _extra_body(text: str | None) -> Json:
    try:
        body = exact_json.loads(text or "{}")
    except ValueError as error:
        raise click.UsageError(f"--extra-body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise click.UsageError('--extra-body must be a JSON object, such as {"top_k": 20}.')
    return body


def _run(job: Job, output: OutputFile, settings: Settings, vllm_args: Sequence[str], concurrency: int) -> int:
    output.check_job(job.spool, job.identity)
    tally = Tally(job.spool.count, output.journal.counts)
    if output.resumes and not tally.left:
        output.begin(job.spool, job.identity, {})
        return _conclude(tally, output)
    with running_vllm(settings, None if settings.upstreams else job.options.model, vllm_args) as running:
        upstream = running.upstreams[0]
        model = upstream.models[0] if isinstance(upstream, StartedUpstream) else job.options.model
        uvloop.run(Runner(job, output, tally, concurrency).run(running, model))
        if tally.signal and not tally.started:
            raise KeyboardInterrupt
        return _conclude(tally, output)


def _conclude(tally: Tally, output: OutputFile) -> int:
    output.end()
    click.echo(tally.summary(), err=True)
    if output.problem:
        click.echo(output.problem, err=True)
    if tally.left:
        advice = _RESUMES if output.is_file else _CANNOT_RESUME
        click.echo(f"The job stopped early, because {tally.stopped_by}. {advice}", err=True)
        return 128 + tally.signal if tally.signal else 1
    if not output.is_file:
        return 1 if tally.counts[Status.FAILED] else 0
    if tally.counts[Status.FAILED]:
        click.echo(f"Wrote {output.path}. The same command tries the failed rows again.", err=True)
        return 1
    click.echo(f"Wrote {output.path}.", err=True)
    return 1 if output.problem else 0


def _dry_run(order: JobOptions, settings: Settings, vllm_args: Sequence[str]) -> int:
    with open_job(order, settings, None) as job:
        samples, bad = preview.survey(job, settings)
        try:
            if settings.upstreams:
                uvloop.run(preview.plan_with_upstream(samples, settings, job))
            elif order.model:
                preview.plan_locally(samples, launch_for(settings, order.model, vllm_args).settings, order.model)
            elif settings.tokenizer:
                preview.plan_locally(samples, settings, settings.tokenizer)
        except SetupError as error:
            log.warning("the prompts are shown without the model's chat template: %s", error)
        for sample in samples:
            click.echo(preview.shown(sample).encode())  # as bytes, whatever the locale
        bad += sum(isinstance(sample.plan, GatewayError) for sample in samples)
        click.echo(f"Rows: {job.spool.count}, with {bad} found to be faulty. Nothing was generated.", err=True)
    return int(bad > 0)
