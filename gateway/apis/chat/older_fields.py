"""Fields that OpenAI or vLLM have replaced, and that clients still send."""

import orjson

from gateway.apis.chat.request import ChatRequest, FunctionName
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Json, NamedTool, Tool, Turn

# Each field's key in `structured_outputs`.
_GUIDED = {
    "guided_json": "json",
    "guided_regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "structural_tag": "structural_tag",
}


def take_functions(request: ChatRequest, turn: Turn) -> None:
    if not request.functions:
        return
    if request.tools:
        turn.ignore("functions")
        return
    turn.tools = [Tool(f.name, f.description, f.parameters, f.strict) for f in request.functions]
    turn.parallel_tool_calls = False  # the reply has room for one
    turn.presentation.function_call = True
    choice = request.function_call
    if choice:
        turn.tool_choice = NamedTool(choice.name) if isinstance(choice, FunctionName) else choice


def take_guided_fields(request: ChatRequest, turn: Turn) -> None:
    given = {name: value for name in _GUIDED if (value := getattr(request, name))}
    if not given:
        return
    if turn.answer_schema is not None or turn.sampling.get("structured_outputs"):
        turn.ignore(*given)
        return
    name, *others = given
    if others:
        raise InvalidRequest(f"`{name}` and `{others[0]}` cannot both be set.", param=others[0])
    value = given[name]
    if name == "structural_tag" and not isinstance(value, str):
        value = orjson.dumps(value).decode()
    structured: Json = {_GUIDED[name]: value}
    if request.guided_whitespace_pattern:
        structured["whitespace_pattern"] = request.guided_whitespace_pattern
    turn.sampling["structured_outputs"] = structured
