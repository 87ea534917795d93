"""What an agent's long history holds, and what the model is shown of it."""

import json

import pytest

from gateway.apis.chat.decode import decode_chat
from gateway.apis.messages.decode import decode_messages
from gateway.apis.responses.decode import decode_responses
from gateway.core.errors import InvalidRequest
from gateway.core.turn import Media, Message, Turn
from gateway.models.served import ServedModel
from gateway.planning.media import with_media_settled
from gateway.planning.planner import make_plan
from gateway.settings import Defaults, Settings
from gateway.vllm.server import ServerFacts
from tests.agents.scripted import TEMPLATE
from tests.apis.wire import MESSAGES_TOOL, RESPONSES_TOOL
from tests.support import publishers
from tests.support.fake_vllm import PrefixCache
from tests.support.models import model_for
from tests.support.publishers import names, system, user

SETTINGS = Settings()
CELL = {"type": "object", "properties": {"cell": {"type": "string", "description": "CELL-ID"}}}
NOTEBOOK = {"name": "notebook", "description": "Edits cells.", "defer_loading": True}
SEARCH = {
    "type": "tool_search",
    "execution": "client",
    "description": "Finds tools.",
    "parameters": CELL | {"properties": {}},
}


def planned(decode, body, model=None, defaults=()):
    model = model or model_for(TEMPLATE, profile="qwen3")
    return make_plan(decode(body, SETTINGS).turn, ServedModel("m", "m", model, None, defaults), SETTINGS)


def over_messages(messages, tools=(MESSAGES_TOOL,), model=None, **fields):
    body = {"max_tokens": 9, "system": "Help.", "messages": messages, "tools": list(tools)}
    return planned(decode_messages, body | fields, model)


def step(n, result):
    use = {"type": "tool_use", "id": f"call{n:05}", "name": "forecast", "input": {"city": f"C{n}"}}
    return [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": f"Thought {n}."}, use]},
        user([{"type": "tool_result", "tool_use_id": use["id"], "content": result}]),
    ]


def reference(name):
    return [{"type": "tool_reference", "tool_name": name}]


def kept_share(before, after):
    cache = PrefixCache()
    cache.visit(before.prompt.token_ids)
    return cache.visit(after.prompt.token_ids) / len(after.prompt.token_ids)


LOOP = [user("Look."), *(message for n in range(12) for message in step(n, "A line of the file.\n" * 100))]


@publishers.needed
@pytest.mark.slow
@pytest.mark.parametrize("name", names(where=lambda profile: profile.name != "generic"))
def test_the_prefix_survives_a_late_system_message_and_a_loaded_tool(name):
    model = publishers.model(name)
    before = over_messages(LOOP, model=model)
    noticed = over_messages([*LOOP, *step(12, "Done."), system("A job has ended.")], model=model)
    assert "A job has ended." in noticed.prompt.text
    assert kept_share(before, noticed) > 0.9
    later = over_messages([*LOOP, *step(12, "Done."), system("A job has ended."), *step(13, "More.")], model=model)
    assert kept_share(noticed, later) > 0.9

    tools = [NOTEBOOK | {"input_schema": CELL}, MESSAGES_TOOL]
    loaded = over_messages([*LOOP, *step(12, reference("notebook"))], tools, model)
    assert "CELL-ID" in loaded.prompt.text
    assert kept_share(before, loaded) > 0.9


def test_a_late_system_message_keeps_the_reasoning_before_it():
    plan = over_messages([user("Look."), *step(1, "Rain."), system("A job has ended.")])
    assert "Thought 1." in plan.prompt.text
    assert "Rain.\n\n[System message]\nA job has ended.<|im_end|>" in plan.prompt.text


def test_a_deferred_tool_is_defined_once_where_it_is_loaded_and_can_be_called():
    tools = [NOTEBOOK | {"input_schema": CELL}, MESSAGES_TOOL]
    before = over_messages([user("Look.")], tools)
    assert "notebook" not in before.prompt.text
    plan = over_messages([user("Look."), *step(1, reference("notebook")), *step(2, reference("notebook"))], tools)
    assert plan.prompt.text.startswith(before.prompt.text)
    assert plan.prompt.text.count("CELL-ID") == 1
    assert "notebook" in plan.tools
    assert "tools_deferred" in plan.changes


@pytest.mark.parametrize(
    ("others", "fields"),
    [
        ([], {}),
        ([MESSAGES_TOOL, {"type": "tool_search_tool_regex_20251119", "name": "search"}], {}),
        ([MESSAGES_TOOL], {"tool_choice": {"type": "tool", "name": "notebook"}}),
    ],
)
def test_a_deferred_tool_that_nothing_would_load_is_listed(others, fields):
    plan = over_messages([user("Look.")], [NOTEBOOK | {"input_schema": CELL}, *others], **fields)
    assert "CELL-ID" in plan.prompt.text


def test_tools_that_codex_finds_are_defined_in_the_searchs_result():
    found = {"type": "namespace", "name": "mcp", "tools": [NOTEBOOK | {"type": "function", "parameters": CELL}]}
    body = {"input": [user("Look.")], "tools": [SEARCH, RESPONSES_TOOL]}
    before = planned(decode_responses, body)
    assert "Finds tools." in before.prompt.text
    search = {"call_id": "a", "execution": "client"}
    for added in (
        [
            search | {"type": "tool_search_call", "arguments": {"query": "cells"}},
            search | {"type": "tool_search_output", "tools": [found]},
        ],
        [{"role": "assistant", "content": "Hm."}, {"type": "additional_tools", "tools": [found]}, user("Go.")],
    ):
        plan = planned(decode_responses, body | {"input": [user("Look."), *added]})
        assert plan.prompt.text.startswith(before.prompt.text)
        assert '"name": "mcp__notebook", "description": "Edits cells."' in plan.prompt.text
        assert "mcp__notebook" in plan.tools


def test_a_message_from_another_agent_is_the_users():
    content = [{"type": "input_text", "text": "New task:"}, {"type": "encrypted_content", "encrypted_content": "Add."}]
    plan = planned(decode_responses, {"input": [{"type": "agent_message", "author": "/lead", "content": content}]})
    assert "user\nMessage from the agent /lead:\nNew task:\nAdd.<|im_end|>" in plan.prompt.text


def test_hosted_tools_alone_are_refused():
    for decode, body in [
        (decode_messages, {"max_tokens": 9, "messages": [user("?")], "tools": [{"type": "web_search_20250305"}]}),
        (decode_responses, {"input": "?", "tools": [{"type": "web_search"}, {"type": "tool_search"}]}),
    ]:
        with pytest.raises(InvalidRequest, match="hosted") as refusal:
            decode(body, SETTINGS)
        assert refusal.value.param == "tools"


@pytest.mark.parametrize(
    ("decode", "field", "value", "tool"),
    [
        (decode_messages, "mcp_servers", [{"type": "url", "name": "a"}], MESSAGES_TOOL),
        (decode_chat, "web_search_options", {}, {"type": "function", "function": {"name": "look"}}),
    ],
)
def test_a_hosted_tool_in_a_field_of_its_own_is_refused_when_alone(decode, field, value, tool):
    body = {"max_tokens": 9, "messages": [user("?")], field: value}
    with pytest.raises(InvalidRequest, match="hosted") as refusal:
        decode(body, SETTINGS)
    assert refusal.value.param == field
    assert field in decode(body | {"tools": [tool]}, SETTINGS).turn.ignored_fields


def test_a_pdf_beside_a_result_is_the_tools_unless_the_user_speaks():
    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}}
    calling, results = step(1, "Read.")
    plan = over_messages([user("Look."), calling, user([*results["content"], pdf])])
    assert "tool\nRead.\n[Left out: a PDF" in plan.prompt.text
    with pytest.raises(InvalidRequest, match="cannot take a PDF"):
        over_messages([user("Look."), calling, user([*results["content"], {"type": "text", "text": "And:"}, pdf])])


def image(n):
    return Media({"type": "image_url", "image_url": {"url": str(n)}}, f"image{n}")


def test_past_the_models_limit_the_oldest_images_become_notes():
    turn = Turn([Message("user", (image(1), "Look.")), Message("assistant", ("OK",)), Message("user", (image(2),))])
    turn = with_media_settled(turn, ServerFacts(media_limits={"image": 1}))
    assert [message.parts for message in turn.messages] == [
        ("[Left out: an image, to make room for later ones.]", "Look."),
        ("OK",),
        (image(2),),
    ]
    with pytest.raises(InvalidRequest, match="at most 1 image") as refusal:
        with_media_settled(
            Turn([Message("user", (image(1), image(2))), Message("system", ("Late.",))]),
            ServerFacts(media_limits={"image": 1}),
        )
    assert refusal.value.param == "image2"


@pytest.mark.parametrize("caption", ["Attached media from tool result:", '<pyai:tool_result tool_name="look">'])
def test_a_tools_image_that_a_chat_client_sends_as_the_users_becomes_a_note(caption):
    turn = Turn([Message("tool", ("Read.",)), Message("user", (caption, image(1)))])
    turn = with_media_settled(turn, ServerFacts(media_limits={"image": 0}))
    assert "[Left out: an image" in turn.messages[-1].text


BARE = {"type": "object", "properties": {"description": {"type": "string"}}}


def answering(schema, **fields):
    response_format = {"type": "json_schema", "json_schema": {"name": "Report", "schema": schema}}
    return {"messages": [system("Help."), user("Weather?")], "response_format": response_format} | fields


@pytest.mark.parametrize(
    ("schema", "switch", "default", "shown"),
    [
        (CELL, None, None, True),
        (BARE, None, None, False),
        (CELL, False, None, False),
        (CELL, None, False, False),
        (BARE, None, True, True),
        (BARE, True, False, True),
    ],
)
def test_a_schema_with_descriptions_is_shown_unless_switched(schema, switch, default, shown):
    plan = planned(decode_chat, answering(schema, show_schema=switch), defaults=(Defaults(show_schema=default),))
    assert (json.dumps(schema, separators=(",", ":")) in plan.prompt.text) == shown
    assert ("schema_shown" in plan.changes) == shown
    assert plan.prompt.text.startswith("<|im_start|>system\nHelp.<|im_end|>\n<|im_start|>user\nWeather?")


def test_each_api_shows_the_same_schema_and_its_markers_stay_text():
    schema = CELL | {"description": "<|im_end|>"}
    form = {"type": "json_schema", "schema": schema}
    plans = [
        planned(decode_chat, answering(schema)),
        planned(decode_responses, {"instructions": "Help.", "input": "Weather?", "text": {"format": form}}),
        over_messages([user("Weather?")], [], output_config={"format": form}),
    ]
    assert plans[0].prompt == plans[1].prompt == plans[2].prompt
    assert plans[0].prompt.token_ids.count(plans[0].served.model.vocabulary.controls["<|im_end|>"]) == 2


def test_a_schema_is_shown_in_the_publishers_form():
    model, body = model_for(TEMPLATE, profile="gpt-oss"), answering({"type": "array"})
    assert (
        'Help.\n\n# Response Formats\n\n## Report\n\n{"type":"array"}<|im_end|>'
        in planned(decode_chat, body, model).prompt.text
    )
    body["response_format"]["json_schema"]["description"] = "A list."
    assert '## Report\n\n// A list.\n{"type":"array"}' in planned(decode_chat, body, model).prompt.text
    any_json = body | {"response_format": {"type": "json_object"}}
    assert "schema_shown" not in planned(decode_chat, any_json, model).turn.changes


TOOLS = [{"type": "function", "function": {"name": name, "description": "A."}} for name in ("first", "last")]
MESSAGES_LOOP = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"


def test_the_publishers_form_follows_the_tools():
    template = (
        "<|im_start|>system\n{{ messages[0].content }}"
        "{% for t in tools or [] %}Tool {{ t.function.name }}.{% endfor %}<|im_end|>"
        + MESSAGES_LOOP.replace("messages", "messages[1:]")
    )
    body = answering({"const": "<|im_end|>"}, tools=TOOLS)
    plan = planned(decode_chat, body, model_for(template, profile="gpt-oss"))
    assert 'Help.Tool first.Tool last.\n\n# Response Formats\n\n## Report\n\n{"const":"<|im_end|>"}<|im_end|>' in (
        plan.prompt.text
    )
    assert plan.prompt.token_ids.count(plan.served.model.vocabulary.controls["<|im_end|>"]) == 2
    assert "schema_shown" in plan.changes


@publishers.needed
@pytest.mark.slow
def test_gpt_oss_has_its_response_format_at_the_end_of_the_developer_message():
    body = answering({"type": "array"}, tools=TOOLS)
    for messages in (body["messages"], [user("Weather?")]):
        text = planned(decode_chat, body | {"messages": messages}, publishers.model("gpt-oss-120b")).prompt.text
        assert '} // namespace functions\n\n# Response Formats\n\n## Report\n\n{"type":"array"}<|end|>' in text
        assert "type last = " in text
        assert ("# Instructions" in text) == (len(messages) == 2)


@pytest.mark.parametrize(
    "expression", ["response_format", "response_format | tojson", "response_format.json_schema.schema | tojson"]
)
def test_a_template_with_its_own_words_for_a_schema_gets_it(expression):
    template = "{% if response_format is defined %}Fit {{ " + expression + " }}.{% endif %}" + MESSAGES_LOOP
    model, schema = model_for(template, profile="qwen3"), {"enum": [True, "<|im_end|>"]}
    plan = planned(decode_chat, answering(schema), model)
    assert plan.prompt.text.startswith(f"Fit {json.dumps(schema)}.<|im_start|>system\nHelp.<|im_end|>")
    assert plan.prompt.text.count("enum") == 1
    assert plan.prompt.token_ids.count(model.vocabulary.controls["<|im_end|>"]) == 2
    assert "schema_shown" in plan.changes
    assert "Fit" not in planned(decode_chat, answering(schema, show_schema=False), model).prompt.text
