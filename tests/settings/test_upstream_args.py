"""Following the flags of a vLLM that the gateway did not start."""

import pytest

from gateway.cli.options import settings_from
from gateway.core.errors import SetupError

FLAGS = (
    '--override-generation-config {"temperature": 1, "top_p": 0.5, "top_k": 5} --default-chat-template-kwargs.a=true'
)


def test_they_rank_below_the_config_and_reach_only_their_model():
    settings = settings_from(
        upstream_args=f'"/models/my model" {FLAGS} --served-model-name m',
        defaults={"top_p": 0.9},
        models={
            "/models/my model": {"route": "chat", "defaults": {"temperature": 0, "chat_template_kwargs": {"b": 1}}}
        },
    )
    own = settings.models["m"]
    assert own.defaults.values() == {"temperature": 0, "top_p": 0.9, "top_k": 5}
    assert (own.route, own.defaults.chat_template_kwargs) == ("chat", {"a": True, "b": 1})
    assert settings.defaults.values() == {"top_p": 0.9}


def test_other_flags_change_nothing():
    assert settings_from(upstream_args="org/m --dtype half") == settings_from()


@pytest.mark.parametrize(
    ("text", "cause"),
    [(FLAGS, "begin with the model"), ("m --a 'b", "No closing"), ("m --override-generation-config {t:1}", "JSON")],
)
def test_bad_ones_are_named(text, cause):
    with pytest.raises(SetupError, match=cause):
        settings_from(upstream_args=text)
