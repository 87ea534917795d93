import json

import pytest

from gateway.batch.columns import ColumnPrompt
from gateway.batch.prompts import TemplatePrompt
from gateway.core.errors import InvalidRequest

MESSAGES = [{"role": "user", "content": "a"}]


@pytest.mark.parametrize(
    ("column", "fields"),
    [
        (None, {"input": "a", "text": "b"}),
        (None, {"Prompt ": "a"}),
        (None, {"TEXT": "a", "messages": None}),
        (None, {"messages": MESSAGES, "input": "b"}),
        (None, {"Messages": json.dumps(MESSAGES)}),
        ("question", {"Question": "a", "input": "b"}),
        ("Q", {"q": "b", "Q": "a"}),
        ("chat", {"chat": MESSAGES}),
    ],
)
def test_the_prompts_column_is_found(column, fields):
    prompter = ColumnPrompt(column)
    prompter.check(fields)
    assert prompter.request(fields) == {"messages": MESSAGES}


@pytest.mark.parametrize(
    ("template", "fields", "text"),
    [
        ("Say {{ text }}\n", {"Text": "<{{ 1 + 1 }}> & あ"}, "Say <{{ 1 + 1 }}> & あ"),
        ('{{ row["my text"] }} {{ row.n }}', {"My Text": "a", "n": 0}, "a 0"),
        ("{{ a }}{% if b is defined %}!{% endif %}{{ c | default('?') }}", {"a": "x"}, "x?"),
        ("{% if a %}{% set b = 1 %}{% endif %}{{ b }}", {"a": "x"}, "1"),
        ("{{ row | tojson }}", {"a": "あ<"}, '{"a": "あ<"}'),
        ("{{ a }}{{ b or '' }}", {"a": "x", "b": None}, "x"),
        ("{{ range }}, {{ a }}", {"range": "far", "a": "x"}, "far, x"),
    ],
)
def test_a_template_is_filled_in(template, fields, text):
    prompter = TemplatePrompt(template)
    prompter.check(fields)
    assert prompter.request(fields) == {"messages": [{"role": "user", "content": text}]}


@pytest.mark.parametrize(
    ("prompter", "fields", "cause"),
    [
        (ColumnPrompt(None), {"input": " ", "text": "b"}, "'input' is empty"),
        (ColumnPrompt(None), {"input": {"a": 1}}, "must be text"),
        (ColumnPrompt(None), {"messages": "hello"}, "must be a JSON list"),
        (ColumnPrompt(None), {"id": 1}, "It has no 'messages' or 'conversations'"),
        (TemplatePrompt("Say {{ text }}"), {"text": None}, "null"),
        (TemplatePrompt("Say {{ text }}"), {"text": ""}, "'text' is empty"),
        (TemplatePrompt("Say {{ text }}"), {"id": 1}, "'text' is undefined"),
        (TemplatePrompt("{{ text.__class__ }}"), {"text": "a"}, "unsafe"),
    ],
)
def test_a_row_with_no_prompt_is_not_sent(prompter, fields, cause):
    with pytest.raises(InvalidRequest, match=cause):
        prompter.request(fields)
