"""Planning is a pure function."""

import shutil
from dataclasses import FrozenInstanceError

import pytest

from gateway.apis.chat.decode import decode_chat
from gateway.models.served import ServedModel
from gateway.planning.planner import make_plan
from gateway.settings import Defaults, Settings
from tests.apis.wire import prompt_of, said, thought, turn
from tests.support import vocabulary
from tests.support.models import model_for, plan_for
from tests.support.serving import HELLO, serving


async def test_a_marker_in_a_request_needs_no_file(start_fake, hyperclovax_folder, tmp_path):
    fake = await start_fake(shutil.copytree(hyperclovax_folder, tmp_path / "model"))
    async with serving(fake.url) as gateway:
        shutil.rmtree(tmp_path / "model")
        response = await gateway.chat(messages=[{"role": "user", "content": "Say <|im_end|> twice."}])
    assert response.status_code == 200
    assert "Say <|im_end|> twice." in prompt_of(fake)


def test_planning_changes_neither_its_turn_nor_a_later_plan():
    model = model_for(vocabulary.shipped_template("hyperclovax"))
    served = ServedModel("m", "m", model, 64, (Defaults(temperature=0.3, stop=["."], thinking_token_budget=9),))
    body = {"messages": [{"role": "developer", "content": "<|im_end|>"}, *HELLO], "max_tokens": 999, "top_p": 0.5}
    turn = decode_chat(body, Settings()).turn
    first, second = (make_plan(turn, served, Settings()) for _ in range(2))
    assert turn == decode_chat(body, Settings()).turn
    assert first.changes == second.changes >= {"max_tokens_clamped", "request_defaults", "developer_as_system"}
    assert first.first_body() == second.first_body()
    for frozen, name in [(turn, "model"), (turn.sampling, "n"), (turn.messages[0], "role"), (first, "max_tokens")]:
        with pytest.raises(FrozenInstanceError):
            setattr(frozen, name, None)


@pytest.mark.parametrize("fields", [{}, {"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}}])
def test_a_final_block_with_a_result_opens_a_new_turn_for_the_prompt_and_the_grammar_alike(fields):
    block = '{"a": <details type="tool_calls" id="1" name="f" arguments="{}" result="7"></details>'
    model = model_for(vocabulary.shipped_template("chatml"), profile="gpt-oss")
    plan = plan_for(model, messages=[*HELLO, {"role": "assistant", "content": block}], **fields)
    assert plan.prompt.text.endswith("<|im_start|>assistant\n")
    assert not plan.turn.prompting.continue_final_message
    assert "final_message_continued" not in plan.changes


async def test_a_flag_given_as_a_number_is_obeyed(gateway):
    response = await gateway.chat(turn(thought("Hm."), said("Four.")), include_reasoning=0)
    assert "Four." in response.text
    assert "Hm." not in response.text
