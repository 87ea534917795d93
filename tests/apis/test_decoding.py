"""What the two decoders make of requests, with no server."""

import pytest

from gateway.apis import thoughts
from gateway.apis.messages.decode import decode_messages
from gateway.apis.responses.decode import decode_responses
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Media, Message, NamedTool
from gateway.planning.media import with_media_settled
from gateway.settings import Settings
from gateway.vllm.server import ServerFacts
from tests.apis.wire import MESSAGES_TOOL, RESPONSES_TOOL
from tests.support.serving import HELLO

SETTINGS = Settings(limits={"messages": 8, "tools": 3, "stops": 2})
NAMESPACE = {"type": "namespace", "name": "sky", "tools": [RESPONSES_TOOL]}
URL = "data:image/png;base64,AAAA"
MEDIA = Media({"type": "image_url", "image_url": {"url": URL}})
RESULT = {"type": "tool_result", "tool_use_id": "a"}


def responses(**fields):
    return with_media_settled(decode_responses({"input": "Hello."} | fields, SETTINGS).turn, ServerFacts())


def messages(**fields):
    return with_media_settled(
        decode_messages({"messages": HELLO, "max_tokens": 9} | fields, SETTINGS).turn, ServerFacts()
    )


def user(*content):
    return [{"role": "user", "content": list(content)}]


def functions(count):
    return [RESPONSES_TOOL | {"name": f"f{n}"} for n in range(count)]


@pytest.mark.parametrize(
    ("fields", "thought"),
    [
        ({"content": [{"text": "Whole."}], "summary": [{"text": "Short."}]}, "Whole."),
        ({"encrypted_content": thoughts.pack("생각."), "summary": [{"text": "Short."}]}, "생각."),
        ({"encrypted_content": "gateway.1.Kw=="}, "+"),
        ({"encrypted_content": "gateway.1.%%", "summary": [{"text": "A."}, {"text": "B."}]}, "A.\n\nB."),
        ({"summary": []}, ""),
    ],
)
def test_the_fullest_form_of_a_thought_is_read(fields, thought):
    turn = responses(input=[*HELLO, {"type": "reasoning", **fields}, {"role": "assistant", "content": "Hi."}])
    assert turn.messages[1:] == (Message("assistant", ("Hi.",), thought),)


def test_only_an_unfinished_answer_is_carried_on():
    for status, continues in [("completed", False), ("incomplete", None), (None, None)]:
        turn = responses(input=[*HELLO, {"role": "assistant", "content": "Hi", "status": status}])
        assert turn.prompting.continue_final_message is continues
    assert messages(messages=[*HELLO, {"role": "assistant", "content": ""}]).messages == (Message("user", ("Hello.",)),)


def test_the_images_of_results_follow_all_results():
    expected = [Message("tool", (), tool_call_id="a"), Message("tool", ("Two.",), tool_call_id="b")]
    outputs = [
        {"type": "function_call_output", "call_id": "a", "output": [{"type": "input_image", "image_url": URL}]},
        {"type": "function_call_output", "call_id": "b", "output": "Two."},
    ]
    assert responses(input=outputs).messages == (*expected, Message("user", (MEDIA,)))
    blocks = user(
        RESULT | {"content": [{"type": "image", "source": {"type": "url", "url": URL}}]},
        RESULT | {"tool_use_id": "b", "content": "Two."},
        {"type": "text", "text": "Well?"},
    )
    assert messages(messages=blocks).messages == (*expected, Message("user", (MEDIA, "Well?")))


def test_documents_and_search_results_are_text():
    blocks = user(
        {"type": "document", "title": "A", "source": {"type": "text", "data": "B"}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "C"}]}},
        {"type": "search_result", "title": "D", "source": "E", "content": [{"type": "text", "text": "F"}]},
    )
    assert messages(messages=blocks).messages == (Message("user", tuple("ABCDEF")),)


def test_tools_are_chosen_by_the_clients_own_names():
    tools = [NAMESPACE, *functions(2)]
    turn = responses(tools=tools, tool_choice={"type": "function", "name": "forecast"})
    assert turn.tool_choice == NamedTool("sky__forecast")
    allowed = [{"type": "function", "name": "f1"}, {"type": "namespace", "name": "sky"}]
    turn = responses(tools=tools, tool_choice={"type": "allowed_tools", "mode": "required", "tools": allowed})
    assert (turn.tool_choice, [tool.name for tool in turn.tools]) == ("required", ["sky__forecast", "f1"])
    turn = responses(input=[{"type": "additional_tools", "role": "developer", "tools": functions(1)}, *HELLO])
    assert [tool.name for tool in turn.tools] == ["f0"]


def test_thinking():
    for thinking, expected in [
        (None, (None, None)),
        ({"type": "disabled"}, (False, None)),
        ({"type": "adaptive"}, (True, None)),
        ({"type": "enabled", "budget_tokens": 64}, (True, 64)),
    ]:
        turn = messages(thinking=thinking)
        assert (turn.reasoning.enabled, turn.reasoning.budget) == expected


def test_what_cannot_be_done_is_named():
    ignored = [
        responses(truncation="auto"),
        responses(top_logprobs=3),
        messages(context_management={"edits": []}),
    ]
    assert all(turn.changes == {"fields_ignored"} for turn in ignored)


@pytest.mark.parametrize(
    ("decode", "fields", "param"),
    [
        (responses, {"input": []}, "input"),
        (responses, {"input": [{"role": "robot", "content": ""}]}, "input[0].role"),
        (responses, {"input": [{"type": "function_call", "call_id": "a", "name": 1}]}, "input[0].name"),
        (responses, {"input": [{"type": "compaction", "encrypted_content": "x"}]}, "input[0].type"),
        (responses, {"input": user({"type": "input_text", "text": 1})}, "input[0].content[0].text"),
        (responses, {"input": user({"type": "input_file", "file_id": "f"})}, "input[0].content[0].type"),
        (responses, {"input": user({"type": "input_image", "file_id": "f"})}, "input[0].content[0].image_url"),
        (responses, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0].name"),
        (responses, {"tools": [NAMESPACE, RESPONSES_TOOL | {"name": "sky__forecast"}]}, "tools"),
        (responses, {"tool_choice": {"type": "web_search_preview"}}, "tool_choice"),
        (responses, {"tool_choice": {"type": "function"}}, "tool_choice.name"),
        (responses, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        (responses, {"chat_template": "x"}, "chat_template"),
        (messages, {"messages": user({"type": "text"})}, "messages[0].content[0].text"),
        (messages, {"messages": user({"type": "tool_result"})}, "messages[0].content[0].tool_use_id"),
        (messages, {"messages": user({"type": "thinking", "thinking": ""})}, "messages[0].content[0].type"),
        (messages, {"messages": user({"type": "image", "source": {"type": "file"}})}, "messages[0].content[0].source"),
        (
            messages,
            {"messages": user({"type": "document", "source": {"type": "url"}})},
            "messages[0].content[0].source",
        ),
        (messages, {"tool_choice": {"type": "tool"}}, "tool_choice.name"),
        (messages, {"tools": [{"type": "bash_1"}], "tool_choice": {"type": "tool", "name": "bash"}}, "tool_choice"),
        (messages, {"thread": {"type": "continue"}}, "thread"),
        (messages, {"vllm_xargs": {"kv_transfer_params": {"a": 1}}}, "kv_transfer_params"),
    ],
)
def test_an_error_names_the_field(decode, fields, param):
    with pytest.raises(InvalidRequest) as refusal:
        decode(**fields)
    assert refusal.value.param == param
    assert param.split(".")[0] in refusal.value.message  # Anthropic's shape has only the message


@pytest.mark.parametrize(
    ("decode", "fields", "most"),
    [
        (responses, lambda n: {"input": HELLO * n}, 8),
        (responses, lambda n: {"tools": functions(n)}, 3),
        (responses, lambda n: {"tools": [NAMESPACE | {"tools": functions(n)}]}, 3),
        (responses, lambda n: {"input": [{"type": "additional_tools", "tools": functions(n)}, *HELLO]}, 3),
        (responses, lambda n: {"stop": ["a"] * n}, 2),
        (messages, lambda n: {"messages": HELLO * n}, 8),
        (messages, lambda n: {"messages": user(*[RESULT] * n)}, 8),
        (messages, lambda n: {"tools": [MESSAGES_TOOL] * n}, 3),
        (messages, lambda n: {"stop_sequences": ["a"] * n}, 2),
    ],
)
def test_the_configured_limits_hold(decode, fields, most):
    decode(**fields(most))
    with pytest.raises(InvalidRequest) as refusal:
        decode(**fields(most + 1))
    assert refusal.value.code == "limit_exceeded"
