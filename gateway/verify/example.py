"""Where a training example departs from the prompt that the model is served."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from gateway import exact_json
from gateway.apis.chat.decode import decode_chat
from gateway.core.errors import GatewayError, SetupError
from gateway.core.sequences import shared_length
from gateway.core.turn import Json
from gateway.documents import decode_text
from gateway.models.checkup.findings import Finding
from gateway.models.model import LoadedModel, Vocabulary
from gateway.models.served import ServedModel
from gateway.planning.planner import make_plan
from gateway.settings import Settings
from gateway.verify.findings import FindingAt, first_difference

_MOST_EXAMPLES = 100
_MOST_BYTES = 4 * 1024 * 1024
_MOST_MESSAGES = 100  # that are looked for in a text
_SLOT = "Zyxwv"
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_NEXT_ROLES = {
    None: ["user", "system"],
    "system": ["user"],
    "user": ["assistant"],
    "assistant": ["user", "tool"],
    "tool": ["assistant", "tool"],
}

Example = str | Json  # as it was tokenized; or `messages`, perhaps with `tools`


def read_examples(path: Path) -> list[Example]:
    """One text, one JSON value, or the first rows of JSON Lines."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    is_whole = len(data) <= _MOST_BYTES
    text = decode_text(data if is_whole else data[: data.rfind(b"\n") + 1], path)
    try:
        rows = _rows(text)
    except ValueError as error:
        if not is_whole:
            raise SetupError(f"{path} is over {_MOST_BYTES >> 20} MiB. Give one example, or JSON Lines.") from None
        if path.suffix.lower() in (".json", ".jsonl"):
            raise SetupError(f"{path} is not valid JSON: {error}") from None
        rows = [text] if text.strip() else []
    if not rows:
        raise SetupError(f"{path} holds no example")
    return [_example(row, f"{path}, example {n}") for n, row in enumerate(rows[:_MOST_EXAMPLES], 1)]


def _rows(text: str) -> list[object]:
    try:
        whole = exact_json.loads(text)
    except ValueError:
        lines = list(islice(filter(str.strip, text.split("\n")), _MOST_EXAMPLES))
        if not (lines and lines[0].rstrip().endswith(("}", "]"))):
            raise
        return [*map(exact_json.loads, lines)]
    return whole if isinstance(whole, list) and not _is_conversation(whole) else [whole]


def _is_conversation(value: object) -> bool:
    messages = value if isinstance(value, list) else []
    return bool(messages) and all(isinstance(each, dict) and each.keys() & {"role", "from"} for each in messages)


def _example(row: object, place: str) -> Example:
    if isinstance(row, dict):
        if isinstance(row.get("text"), str):  # what was trained on, where a row has both
            return str(row["text"])
        prompt, completion = row.get("prompt"), row.get("completion")
        if isinstance(prompt, str) and isinstance(completion, str):
            return prompt + completion
        halves = prompt + completion if isinstance(prompt, list) and isinstance(completion, list) else None
        if _is_conversation(messages := row.get("messages") or row.get("conversations") or halves):
            options = {key: row[key] for key in ("tools", "chat_template_kwargs") if row.get(key)}
            return {"messages": [*map(_message, messages or ())], **options}
    elif isinstance(row, str):
        return row
    elif _is_conversation(row):
        return _example({"messages": row}, place)
    raise SetupError(f"{place} needs `text`, `messages`, `conversations`, or `prompt` and `completion`")


def _message(written: Json) -> Json:
    if "role" in written:
        return written
    speaker = str(written["from"])
    return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": written.get("value")}


def example_findings(examples: list[Example], served: ServedModel, settings: Settings) -> Iterator[Finding]:
    """Each cause once, for the first example that shows it."""
    vocabulary, seen = served.model.vocabulary, set()
    assert vocabulary
    for n, example in enumerate(examples, 1):
        name = f"Example {n}" if len(examples) > 1 else "The example"
        try:
            finding = _compare(name, example, served, vocabulary, settings)
        except GatewayError as error:
            raise SetupError(f"{name} cannot be rendered: {error.message}") from None
        if finding and finding.cause not in seen:
            seen.add(finding.cause)
            yield finding


def _compare(
    name: str, example: Example, served: ServedModel, vocabulary: Vocabulary, settings: Settings
) -> Finding | None:
    model, tokenizer = served.model, vocabulary.tokenizer
    arguments = dict(model.profile.chat_template_kwargs)
    for layer in served.defaults:
        arguments |= layer.chat_template_kwargs
    if isinstance(example, str):
        template = _Template(model, arguments)
        ids, leading = tokenizer.encode(example), tokenizer.leading_ids()
        if ids[: len(leading)] != leading:  # as a trainer's tokenizer would
            ids, example = leading + ids, tokenizer.decode(leading) + example
        prompt = tokenizer.encode(template.render(_before_answer(template.messages_in(example))))
        remedy = "Build the training text with apply_chat_template(), or make the chat template write what it has."
    else:
        request = example | {"messages": _before_answer(example["messages"])}
        plan = make_plan(decode_chat(request, settings).turn, served, settings)
        prompt = list(plan.prompt.token_ids) or tokenizer.encode(plan.prompt.text)
        template = _Template(model, example.get("chat_template_kwargs", {}) | {"tools": example.get("tools")})
        ids = tokenizer.encode(template.render(example["messages"], request == example))
        changes = f" The gateway's changes to it: {', '.join(sorted(plan.changes))}." if plan.changes else ""
        remedy = f"Have the example's last answer go on from the served prompt, as `gateway render` shows it.{changes}"
    if difference := first_difference(model, ("example", ids[: len(prompt)]), ("served", prompt)):
        return FindingAt(
            "fault",
            "example_departs",
            "The model gets prompts that it was not trained on, so it answers worse than in evaluation.",
            f"{name} departs from the served prompt at token {difference.position}.",
            remedy,
            difference=difference,
        )
    answer = tokenizer.decode(ids[len(prompt) :])
    stops = [*map(tokenizer.token_name, vocabulary.stop_ids), *model.stop_texts]
    if not answer.strip() or any(stop in answer for stop in stops):
        return None
    last = tokenizer.encode(answer.rstrip())[-1]
    if last in vocabulary.controls.values() and tokenizer.token_name(last) not in model.profile.texts_within_turn():
        return Finding(
            "fault",
            "example_ends_otherwise",
            "The model ends its answers with a token at which it is not stopped, so they run on.",
            f"{name} ends with {tokenizer.token_name(last)} (id {last}), but the stop tokens are {', '.join(stops)}.",
            f"If the model was trained so, add {last} to eos_token_id in generation_config.json.",
        )
    return Finding(
        "warning",
        "example_never_ends",
        "A model that is trained so does not learn to stop, unless the trainer appends an EOS.",
        f"{name} has none of the stop tokens after its answer: {', '.join(stops)}.",
        "End each answer with the token that ends a turn.",
    )


def _before_answer(messages: list[Json]) -> list[Json]:
    return messages[:-1] if len(messages) > 1 and messages[-1]["role"] == "assistant" else messages


class _Template:
    """The chat template as a trainer runs it: with no mending, and with markers in the text taken as tokens."""

    def __init__(self, model: LoadedModel, arguments: Json) -> None:
        self._template = model.facts.tool_template if arguments.get("tools") else model.facts.template
        self._variables = {**model.checkpoint.named_tokens, "documents": None, "tools": None, **arguments}
        self._controls = model.shield.pattern

    def render(self, messages: list[Json], opens_a_turn: bool = True) -> str:
        variables = self._variables | {"messages": messages, "add_generation_prompt": opens_a_turn}
        return self._template.render_or_relax(variables)[0]

    def messages_in(self, text: str) -> list[Json]:
        """As far as the text follows the template. The message in whose opening it stops doing so is made up."""
        messages: list[Json] = []
        while len(messages) < _MOST_MESSAGES:
            roles = _NEXT_ROLES[messages[-1]["role"] if messages else None]
            frames = [(role, *frame) for role in roles if (frame := self._frame(messages, role))]
            if not frames:
                break
            role, lead, after = max(frames, key=lambda f: (text.startswith(f[1]), shared_length(text, f[1])))
            if not text.startswith(lead):
                messages.append({"role": role, "content": "…"})
                break
            at = self._end_of_content(text, len(lead), after)
            messages.append({"role": role, "content": text[len(lead) : at]})
            if role == "assistant" and not self._controls.sub("", text[at:]).strip():
                break
        if not messages or messages[-1]["role"] == "system":
            messages.append({"role": "user", "content": "…"})
        return messages

    def _frame(self, messages: list[Json], role: str) -> tuple[str, str] | None:
        """All that is written before the text of one more message, and after it. None if that role cannot follow."""
        question = [{"role": "user", "content": "…"}] if role in ("system", "assistant") else []
        try:
            lead, found, after = self.render([*messages, {"role": role, "content": _SLOT}, *question]).partition(_SLOT)
        except GatewayError:
            return None
        return (lead, after) if found else None

    def _end_of_content(self, text: str, start: int, after: str) -> int:
        """At what the template writes next. Where the text lacks that, at any other marker of turns."""
        first = re.match(rf"\s*(?:{self._controls.pattern}|\S*)", after)
        closers = [first[0], first[0].strip()] if first and first[0] else []
        # Only the nearest: the generation prompt may also have markers that a message can hold, as for reasoning.
        others = self._controls.findall(after.partition("…")[0])[:2]
        return min((at for closer in (*closers, *others) if (at := text.find(closer, start)) >= 0), default=len(text))
