import logging
import re
from dataclasses import replace
from typing import Any, BinaryIO

import click
import orjson

from gateway.apis.body import parse_body
from gateway.cli.options import model_options, settings_from
from gateway.cli.plan_display import plan_request
from gateway.core.errors import GatewayError, SetupError
from gateway.core.events import Answer, collect
from gateway.core.turn import Json, Tool
from gateway.documents import decode_text
from gateway.generation.text_output import TextOutput
from gateway.generation.token_output import TokenOutput
from gateway.models.examples import wrong_operator_examples
from gateway.parsing.whole import before_stop
from gateway.planning.plan import Plan, TokenPlan
from gateway.profiles.library import ProfileLibrary
from gateway.terminal import visible
from gateway.vllm.chunks import Parsed

log = logging.getLogger(__name__)

_USUAL_REQUEST = {"messages": [{"role": "user", "content": "Hello."}]}
# With no request to list the tools, whatever is written like a call counts as offered.
_CALLED = re.compile(r'"name":\s*"([\w.-]+)"|(?<![\w.-])([\w.-]+)(?:\((?=\w+=|\))|\n\{)')


@click.command("parse")
@click.argument("output", type=click.File("rb"))
@click.argument("model", required=False)
@model_options
@click.option("--request", type=click.File("rb"), help="The chat request that OUTPUT answers, as a JSON file.")
@click.option("--json", "wants_json", is_flag=True, help="Print the result as JSON.")
def command(output: BinaryIO, model: str | None, request: BinaryIO | None, wants_json: bool, **options: Any) -> None:
    """Show how a model's raw output is split into reasoning, content and tool calls. Needs no server.

    OUTPUT is a text file, or - for standard input. The model is MODEL (a hub name or a folder) or --tokenizer. Without
    --request, the output answers one user message, and may call a tool of any name.
    """
    settings = settings_from(**options)
    for line in wrong_operator_examples(ProfileLibrary(settings.profile_dirs)):
        log.warning("%s", line)
    text = decode_text(output.read(), "OUTPUT")
    try:
        body = parse_body(request.read(), settings.limits.nesting) if request else dict(_USUAL_REQUEST)
        plan = plan_request(body, model, settings, None)
    except GatewayError as error:
        raise SetupError(f"the gateway would refuse this request: {error.message}") from None
    if not request:
        names = {"tool", *(match[1] or match[2] for match in _CALLED.finditer(text))}
        plan = replace(plan, tools={name: Tool(name) for name in names})
    result = _split(plan, text)
    if not request:
        result["faults"] = [fault for fault in result["faults"] if fault != "unknown_tool"]
    click.echo(orjson.dumps(result) if wants_json else _described(result))


def _split(plan: Plan, text: str) -> Json:
    model = plan.served.model
    output: TokenOutput | TextOutput
    if isinstance(plan, TokenPlan):
        tokenizer = plan.vocabulary.tokenizer
        output, ids = TokenOutput(plan, 0, plan.start, plan.vocabulary), tokenizer.encode(text)
        end = next((n for n, token_id in enumerate(ids) if token_id in plan.vocabulary.stop_ids), len(ids))
        for token_id in ids[:end]:
            output.add(token_id)
        unread = tokenizer.decode(ids[end:])
    else:
        output, read = TextOutput(plan, 0, plan.start), before_stop(text, model.profile.stop_tokens)
        output.add(Parsed("", read, []))
        unread = text[len(read) :]
    output.finish("stop", None)
    answer = Answer()
    collect(output.drain(), [answer])
    return {
        "version": 1,
        "profile": model.profile.name,
        "reasoning": answer.reasoning,
        "content": answer.content,
        "tool_calls": [{"name": c.name, "arguments": c.text, "complete": c.complete} for c in answer.calls],
        "finish_reason": answer.finish_reason,
        "repairs": output.outcome().repairs,
        "faults": output.outcome().malformed_calls,
        "unread": unread,
    }


def _described(result: Json) -> str:
    def quoted(text: str) -> str:
        return orjson.dumps(text).decode()

    lines = [("Profile", result["profile"])]
    lines += [(part.capitalize(), quoted(result[part])) for part in ("reasoning", "content")]
    for call in result["tool_calls"]:
        lines.append(("Call", f"{call['name']} {call['arguments']}{'' if call['complete'] else ' (cannot be run)'}"))
    lines += [(key.capitalize(), ", ".join(result[key])) for key in ("repairs", "faults") if result[key]]
    if result["unread"]:
        lines.append(("Stops at", quoted(result["unread"])))
    lines.append(("Finish", result["finish_reason"]))
    return "\n".join(f"{title:10}{visible(text)}" for title, text in lines)
