"""`max_new_tokens`, of the checkpoint or of vLLM's flags, counts for a whole reply."""

import pytest

from gateway.core.errors import UpstreamError
from gateway.exact_json import dumps
from gateway.planning.planner import make_plan
from gateway.settings import Settings
from gateway.vllm.questions import Questions
from gateway.vllm.server import ServerFacts, TokenLimits, common_to
from tests.guards.replies import THINK, ask
from tests.support import vocabulary
from tests.support.models import model_for, plan_for
from tests.support.serving import serving


@pytest.mark.parametrize(
    ("defaults", "fields", "tokens"),
    [
        ({}, {}, 100),
        ({}, {"thinking_token_budget": 60}, 100),
        ({}, {"max_tokens": 150}, 150),
        ({"max_tokens": 120}, {}, 120),
    ],
)
async def test_the_checkpoints_limit_is_the_last_default(start_fake, tmp_path, defaults, fields, tokens):
    folder = vocabulary.write_checkpoint(tmp_path / "tuned", vocabulary.shipped_template("hyperclovax"))
    (folder / "generation_config.json").write_text('{"max_new_tokens": 100}')
    fake = await start_fake(folder)
    async with serving(fake.url, defaults=defaults) as gateway:
        reply, usage = await ask(gateway, "And so on. ", **THINK, **fields)
    assert (reply.finish_reason, usage["completion_tokens"]) == ("length", tokens)


@pytest.mark.parametrize(
    ("limits", "asked", "expected", "is_clamped"),
    [
        (TokenLimits(100, 100), None, 100, False),
        (TokenLimits(100, 100), 500, 100, True),
        (TokenLimits(100, 100), 50, 50, False),
        (TokenLimits(100), 500, 500, False),
        (TokenLimits(9000, 9000), None, None, False),
        (TokenLimits(), None, None, False),
    ],
)
def test_vllms_limits_become_the_replys(limits, asked, expected, is_clamped):
    plain = plan_for(model_for(vocabulary.shipped_template("chatml")), max_tokens=asked)
    plan = make_plan(plain.turn, plain.served.knowing(ServerFacts(token_limits=limits)), Settings())
    assert plan.max_tokens == (expected or plain.max_tokens)
    assert ("max_tokens_clamped" in plan.changes) == is_clamped


def test_vllms_cap_is_named_on_the_chat_route_too():
    plain = plan_for(model_for(vocabulary.shipped_template("chatml")), max_tokens=500, add_special_tokens=True)
    plan = make_plan(plain.turn, plain.served.knowing(ServerFacts(token_limits=TokenLimits(100, 100))), Settings())
    assert plan.max_tokens == 100 and {"chat_route", "max_tokens_clamped"} <= plan.changes


@pytest.mark.parametrize("limits", [TokenLimits(), TokenLimits(100), TokenLimits(100, 100), None])
async def test_vllms_limits_are_read_from_its_refusals(limits):
    async def send(path, body):
        if path == "/tokenize":
            return dumps({"tokens": [1] * 20, "max_model_len": 1000})
        if not limits:
            raise UpstreamError(404, "Not Found")
        limit = min(filter(None, [980, body.get("max_tokens", limits.default), limits.most]))
        raise UpstreamError(400, f"min_tokens must be less than or equal to max_tokens={limit}, got 1000.")

    assert await Questions(send, "m").token_limits() == limits


def test_the_lowest_limits_of_the_replicas_hold():
    servers = [ServerFacts(token_limits=each) for each in (None, TokenLimits(50), TokenLimits(99, 99))]
    assert common_to(servers).token_limits == TokenLimits(50, 99)


async def test_real_vllm_tells_that_it_has_no_limits(standin):
    async with serving(standin) as gateway:
        assert gateway.pipeline.catalog.models["standin"].server.token_limits == TokenLimits()
