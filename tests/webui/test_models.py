import pytest

from gateway.apis.models import model_entry
from gateway.models.served import ServedModel
from tests.support.models import model_for
from tests.support.vocabulary import shipped_template


@pytest.mark.parametrize(
    ("template", "context_length", "wanted"),
    [
        ("hyperclovax", 16_384, True),
        ("hyperclovax", 16_383, False),
        ("hyperclovax", None, True),
        ("gemma2", 10**6, False),
    ],
)
def test_built_in_tools_need_a_tool_syntax_and_room(template, context_length, wanted):
    entry = model_entry(ServedModel("m", "m", model_for(shipped_template(template)), context_length, ()))
    assert entry["info"]["meta"]["capabilities"] == {"builtin_tools": wanted, "usage": True}
    assert "provider" not in entry
