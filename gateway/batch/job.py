"""What a job is, and all that can be checked before a model loads."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from gateway import exact_json
from gateway.apis.chat.decode import decode_chat
from gateway.apis.chat.request import ChatRequest
from gateway.batch.columns import PLAIN_COLUMNS, ColumnPrompt
from gateway.batch.forms import CHAT, INCOMPLETE, Form, OpenAIForm, PlainForm, RowOptions
from gateway.batch.prompts import Prompter, TemplatePrompt
from gateway.batch.rows import find_column, listed
from gateway.batch.sources import Source, read_rows
from gateway.batch.spool import Spool
from gateway.core.errors import GatewayError, SetupError
from gateway.core.turn import Json, Turn
from gateway.settings import Settings

log = logging.getLogger(__name__)

# The config's keys that bear on what the model writes.
_SHAPING_SETTINGS = {"profile", "tokenizer", "chat_template", "defaults", "models", "aliases"}


@dataclass(frozen=True, slots=True)
class JobOptions:
    """What the command line asks for."""

    source: Source
    model: str | None = None
    limit: int | None = None
    rows: RowOptions = field(default_factory=RowOptions)


@dataclass(frozen=True, slots=True)
class Job:
    options: JobOptions
    spool: Spool
    form: Form
    identity: Json  # what must be the same for a resume
    plain: bool  # its prompts follow rules 1, as the unfinished job's on its output did

    def begun_anew(self) -> "Job":
        """The job for when there turns out to be nothing to resume."""
        if not self.plain:
            return self
        form = _form(self.options.rows, self.spool, plain=False)
        log.info("starting again; the prompt is %s", form.origin)
        return replace(self, form=form, plain=False)


@contextmanager
def open_job(options: JobOptions, settings: Settings, scratch: Path | None, plain: bool = False) -> Iterator[Job]:
    """`scratch` is the folder for a copy of the input."""
    _check_body(options.rows.body, settings)
    prompter = _prompter(options.rows, options.source.plain)
    wanted = [*prompter.wanted, *prompter.paths]
    with tempfile.TemporaryFile(dir=scratch) as file:
        with closing(read_rows(options.source, wanted)) as rows:
            spool = Spool(file, options.source.name, islice(rows, options.limit))
        if not (
            options.rows.column or options.rows.prompt or any(find_column(n, spool.columns) for n in PLAIN_COLUMNS)
        ):
            plain = False  # rules 1 find no prompt here, so they began no job on it
        form = _form(options.rows, spool, plain)
        if form.origin:
            log.info("the prompt is %s%s", form.origin, ", as when the job began" if plain else "")
        _check_some_row_can_run(spool, form, settings)
        yield Job(options, spool, form, _identity(options, form, settings), plain)


def _prompter(options: RowOptions, plain: bool) -> Prompter:
    return ColumnPrompt(options.column, plain=plain) if options.prompt is None else TemplatePrompt(options.prompt)


def _check_body(body: Json, settings: Settings) -> None:
    if "messages" in body:
        raise SetupError("--extra-body cannot hold `messages`; they come from the rows, --prompt and --system.")
    known = {*ChatRequest.model_fields, *ChatRequest.without_effect, *settings.allow_fields}
    try:
        decode_chat(body | {"messages": [{"role": "user", "content": "Hello."}]}, settings)
    except GatewayError as error:
        raise SetupError(error.message) from None
    if unknown := [name for name in body if name not in known]:
        raise SetupError(
            f"--extra-body: {listed(unknown)} is no field of a chat request, and would have no effect. "
            "To send it to vLLM all the same, list it under allow_fields in the config."
        )


def _form(options: RowOptions, spool: Spool, plain: bool) -> Form:
    if options.column or options.prompt is not None or not OpenAIForm.fits(spool):
        return PlainForm(spool, _prompter(options, plain), options, reads_system=not plain)
    if options.system or options.output_field != "output" or options.keep:
        raise SetupError("--system, --output-field and --keep do not apply to rows in OpenAI's batch format.")
    return OpenAIForm(spool, options.body)


def _check_some_row_can_run(spool: Spool, form: Form, settings: Settings) -> None:
    first_problem = ""
    for row in spool:
        try:
            if (request := form.request(row)).path == CHAT:
                _warn_of_continuing(decode_chat(request.body, settings).turn, row.place)
            return
        except GatewayError as error:
            first_problem = first_problem or f"{row.place}: {error.message}"
    raise SetupError(f"no row of {spool.name} can be used. The first is {first_problem}")


def _warn_of_continuing(turn: Turn, place: str) -> None:
    """Training data holds its answers, to which a model has mostly nothing to add."""
    if turn.prompting.continue_final_message is None and turn.messages[-1].role == "assistant":
        log.warning("%s ends with an assistant message, which the model continues and does not answer anew", place)


def _identity(options: JobOptions, form: Form, settings: Settings) -> Json:
    """Only what is set, so that a later version's new options do not keep it from resuming."""
    config = settings.model_dump(
        mode="json", include=_SHAPING_SETTINGS, exclude={"models": {"__all__": {"vllm_args"}}}, exclude_defaults=True
    )
    if "models" in config:
        config["models"] = {name: values for name, values in config["models"].items() if values}
    rows = options.rows
    # Format 1 has no place for the name of INCOMPLETE.
    renamed = {name: new for name, new in form.names.items() if name not in (new, "output", INCOMPLETE)}
    identity = {
        "--model": options.model,
        "--sheet": options.source.sheet,
        "--column": rows.column,
        "--prompt": rows.prompt,
        "--system": rows.system,
        "--output-field": rows.output_field,
        "--details": rows.details or None,
        "--keep": rows.keep or None,
        "renamed": renamed or None,
        **{f"config.{name}": value or None for name, value in config.items()},
        **rows.body,
    }
    stored: Json = exact_json.loads(
        exact_json.dumps({name: value for name, value in identity.items() if value is not None})
    )
    return stored
