"""A conversation with no markers in it gets exactly the ids that real vLLM gives it."""

import httpx
import pytest

from gateway.models.loading import load_model
from gateway.settings import ModelSettings
from tests.support.models import library, plan_for
from tests.support.parsing import REQUEST_TOOLS
from tests.support.publishers import assistant, result, system, user

ODD = "  a < b | c > d [e]\n\n\t안녕 e\u0301 🙂 <|not_a_marker|> <"
PARTS = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
PLAIN = [[user(ODD)], [system(ODD), user(PARTS), assistant(ODD), user("")], [user("U"), assistant(None), user("V")]]
ROUND = [user("U"), assistant(None, ("a", "forecast", '{"city":"서울","days":2}')), result("a", PARTS)]


def compare(url, messages, tools=None):
    card = httpx.get(f"{url}/v1/models", trust_env=False).json()["data"][0]
    model = load_model(card["root"], ModelSettings(), library())
    for conversation in messages:
        body = {"model": card["id"], "messages": conversation, "tools": tools}
        theirs = httpx.post(f"{url}/tokenize", json=body, trust_env=False, timeout=60).json()["tokens"]
        assert plan_for(model, messages=conversation, tools=tools).prompt.token_ids == theirs


def test_with_a_real_checkpoint(smollm2):
    compare(smollm2, PLAIN)


@pytest.mark.parametrize("tools", [None, REQUEST_TOOLS])
def test_with_tools_and_calls(standin, tools):
    compare(standin, [PLAIN[0], ROUND], tools)
