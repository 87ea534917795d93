"""What planning may do on the event loop."""

import shutil
import threading

from gateway import pipeline
from tests.apis.wire import prompt_of, said, thought, turn
from tests.support.serving import HELLO, serving


async def test_a_marker_in_a_request_needs_no_file(start_fake, hyperclovax_folder, tmp_path):
    fake = await start_fake(shutil.copytree(hyperclovax_folder, tmp_path / "model"))
    async with serving(fake.url) as gateway:
        shutil.rmtree(tmp_path / "model")
        response = await gateway.chat(messages=[{"role": "user", "content": "Say <|im_end|> twice."}])
    assert response.status_code == 200
    assert "Say <|im_end|> twice." in prompt_of(fake)


async def test_long_arguments_and_reasoning_are_planned_in_a_thread(gateway, monkeypatch):
    def make_plan(*arguments, **options):
        on_the_loop.append(threading.current_thread() is threading.main_thread())
        return real(*arguments, **options)

    on_the_loop, real, long = [], pipeline.make_plan, " " * 30_000
    monkeypatch.setattr(pipeline, "make_plan", make_plan)
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": f"{{{long}}}"}}
    for fields in ({}, {"reasoning": long}, {"tool_calls": [call]}):
        await gateway.chat(messages=[*HELLO, {"role": "assistant", "content": "Hi."} | fields, *HELLO])
    assert on_the_loop == [True, False, False]


async def test_a_flag_given_as_a_number_is_obeyed(gateway):
    response = await gateway.chat(turn(thought("Hm."), said("Four.")), include_reasoning=0)
    assert "Four." in response.text
    assert "Hm." not in response.text
