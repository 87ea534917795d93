"""Each kind of vLLM's reasoning parsers is found by its answers, and gets the grammar that suits it."""

from types import SimpleNamespace

import pytest

from gateway.grammar.planned import Timing
from gateway.models.grammar_start import find_grammar_start
from tests.deriving.test_deriving import loaded
from tests.deriving.test_new_parsers import BEAM, BEAMS_FIELDS, NEXT_MESSAGE
from tests.generation.test_steering import JSON, QWEN
from tests.support import vocabulary
from tests.support.models import model_for, plan_for

AROUND, HELD, SECOND = Timing.AROUND_THOUGHT, Timing.HELD_BY_VLLM, Timing.SECOND_REQUEST


# Whether a grammar holds after a prompt, and the timing for a plain prompt, an open thought and an earlier thought.
@pytest.mark.parametrize(
    ("holds_after", "timings"),
    [
        pytest.param(lambda text: True, [AROUND, AROUND, AROUND], id="none"),
        pytest.param(lambda text: "</think>" in text.rpartition("<|im_start|>")[2], [HELD, HELD, HELD], id="by turn"),
        pytest.param(lambda text: text.rfind("</think>") > text.rfind("<think>"), [HELD, HELD, SECOND], id="by marker"),
        pytest.param(lambda text: text.rfind("</think>") >= text.rfind("<think>"), [AROUND, HELD, AROUND], id="open"),
        pytest.param(lambda text: False, [SECOND, SECOND, SECOND], id="of another family"),
        pytest.param(lambda text: None, [SECOND, SECOND, SECOND], id="no answer"),
    ],
)
async def test_a_reasoning_parser(holds_after, timings):
    async def enforces_grammar_after(ids):
        return holds_after(vocabulary.decode(list(ids)))

    model = model_for(QWEN + "{{ '<think>' if opens else '' }}", profile="qwen3")
    found = await find_grammar_start(model, SimpleNamespace(enforces_grammar_after=enforces_grammar_after), None)
    requests = [{}, {"chat_template_kwargs": {"opens": True}}, {"messages": [{"role": "user", "content": "</think>"}]}]
    assert [plan_for(model, grammar_start=found, **JSON, **each).grammar.timing for each in requests] == timings


@pytest.mark.slow
async def test_a_closer_that_no_prompt_can_show_is_left_to_vllms_parser():
    async def enforces_grammar_after(ids):
        return False

    model = loaded(BEAM, response_template={"fields": BEAMS_FIELDS})
    found = await find_grammar_start(model, SimpleNamespace(enforces_grammar_after=enforces_grammar_after), None)
    assert found.after == {NEXT_MESSAGE}
    assert plan_for(model, grammar_start=found, **JSON).grammar.timing is HELD
