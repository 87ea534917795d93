"""The gateway's config file, as the chart writes it."""

import re
import shlex

import pytest

from gateway.app.config_files import _NEED_RESTART
from gateway.settings import Settings
from scripts.write_chart_schema import SCHEMA_FILE, schema_text
from tests.deploy.tools import CHART, EVERYTHING, GATEWAY, config_of, container_of, model, render, volumes_of


def followed(arguments, config=None, **values):
    """The settings of a model whose vLLM has these arguments."""
    written = config_of(render(model(args=arguments) | {"gateway": {"config": config or {}}} | values))
    Settings.model_validate(written)
    return written["models"]["m"]


def test_the_chart_knows_every_setting():
    assert SCHEMA_FILE.read_text() == schema_text(), "gateway/settings.py has changed: run `make chart-schema`"


def test_the_config():
    objects = render(EVERYTHING)
    config = config_of(objects)
    headless = [name for (kind, name), item in objects.items() if kind == "Service" and item["spec"].get("clusterIP")]
    *deployed, outside = config["upstreams"]
    assert {upstream["url"] for upstream in deployed} == {f"http://{name}:8000" for name in headless}
    assert [upstream["discovery"] for upstream in deployed] == ["dns"] * 3
    assert outside == {"url": "https://vllm.example/v1", "api_key_file": "/etc/gateway/upstream-keys/outside/key"}
    assert config["models"] == {
        "gemma": {
            "tokenizer": "google/gemma-2-9b-it",
            "tokenizer_revision": "1234567",
            "defaults": {"temperature": 0.3},
        },
        "Team/Tuned_Model v1.5": {"tokenizer": "/models/tuned"},
        "hyperclovax": {
            "tokenizer": "naver-hyperclovax/HyperCLOVAX-SEED-Think-14B",
            "defaults": {"temperature": 0.1, "chat_template_kwargs": {"skip_reasoning": True}},
        },
        "outside": {"tokenizer": "Qwen/Qwen3-32B"},
    }
    assert (config["limits"], config["timeouts"]) == ({"body_bytes": 67108864}, {"drain": 120, "idle": 60})


def test_the_short_forms_of_settings_pass():
    config = {"aliases": {"gpt-4o": "m"}, "cors_origins": "*", "limits": None, "defaults": {"stop": "END"}}
    assert Settings.model_validate(config_of(render({"gateway": {"config": config}}))).cors_origins == ["*"]


def test_a_limit_that_helm_reads_as_false_keeps_its_name():
    assert config_of(render({"gateway": {"config": {"limits": {"n": 2}}}}))["limits"] == {"n": 2}


@pytest.mark.parametrize(
    ("values", "is_unshared"),
    [
        ({}, True),
        ({"gateway": {"replicas": 1}}, False),
        ({"gateway": {"replicas": 1}, "autoscaling": {"enabled": True}}, True),
        ({"responseStore": {"existingSecret": "store"}}, False),
        ({"responseStore": {"valkey": {"enabled": True}}}, False),
    ],
)
def test_several_pods_either_share_a_store_or_are_told_that_they_do_not(values, is_unshared):
    objects = render(values)
    assert Settings.model_validate(config_of(objects)).response_store.several_instances == is_unshared
    variables = {variable["name"] for variable in container_of(objects["Deployment", GATEWAY])["env"]}
    assert ("GATEWAY_RESPONSE_STORE_URL" in variables) == ("responseStore" in values)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--revision", 1234567], {"tokenizer_revision": "1234567"}),
        (["--tokenizer_revision=t", "--revision=r"], {"tokenizer_revision": "t"}),
        (["--tokenizer", "a/b", "--enforce-eager", "--tokenizer=c/d", "--tokenizer-mode", "hf"], {"tokenizer": "c/d"}),
        (["--chat-template", "/models/own.jinja"], {"chat_template": "/models/own.jinja"}),
        (["--chat-template", "/models-in-the-image/own.jinja"], {"route": "chat"}),
        (
            ["--override-generation-config", '{"temperature": 0, "max_new_tokens": 1000000, "do_sample": true}'],
            {"defaults": {"temperature": 0, "max_tokens": 1000000}},
        ),
        (["--override_generation_config.top_k", -1], {"defaults": {"top_k": -1}}),
        (
            ["--default-chat-template-kwargs.a_b.c=false", "--default-chat-template-kwargs.a_b.d", "x=y"],
            {"defaults": {"chat_template_kwargs": {"a_b": {"c": False, "d": "x=y"}}}},
        ),
    ],
)
def test_vllms_arguments_reach_the_config(arguments, expected):
    assert followed(arguments, modelVolume={"emptyDir": {}}) == {"tokenizer": "org/m"} | expected


def test_a_template_given_as_text_becomes_a_file():
    template = "{% for m in messages %}\n  {{ m.content }}: 'é' \"x\"{% endfor %}\n"
    objects = render(model(args=[f"--chat-template={template}"]))
    name = config_of(objects)["models"]["m"]["chat_template"].removeprefix("/etc/gateway/")
    assert objects["ConfigMap", GATEWAY]["data"][name] == template
    assert container_of(objects["Deployment", "llm-model-m"])["args"][-1] == f"--chat-template={template}"


def test_the_gateways_own_settings_beat_vllms_arguments():
    arguments = [
        '--override-generation-config={"temperature": 1, "top_p": 0.5, "top_k": 5}',
        '--default-chat-template-kwargs={"a": true, "b": true, "c": true}',
        "--chat-template=/in/the/image.jinja",
    ]
    own = {"chat_template": "chatml", "defaults": {"temperature": 0, "chat_template_kwargs": {"a": False}}}
    config = {"models": {"m": own}, "defaults": {"top_p": 0.9, "chat_template_kwargs": {"b": False}}}
    assert followed(arguments, config) == {
        "tokenizer": "org/m",
        "chat_template": "chatml",
        "defaults": {"temperature": 0, "top_k": 5, "chat_template_kwargs": {"a": False, "c": True}},
    }


@pytest.mark.parametrize(
    ("config", "restarts"),
    [
        ({"aliases": {"a": "m"}, "keys": {"ann": {"in_flight": 1}}, "limits": {"n": 2}}, False),
        ({"workers": 2}, True),
        ({"trace": "/tmp/trace", "limits": {"trace_bytes": 100000}}, False),
        ({"response_store": {"max_age": 60}}, True),
    ],
)
def test_a_new_config_restarts_the_gateway_only_if_a_reload_cannot_apply_it(config, restarts):
    before, after = render(model()), render(model() | {"gateway": {"config": config}})
    changed = {kind for (kind, name), item in before.items() if item != after[kind, name] and name == GATEWAY}
    assert changed == ({"ConfigMap", "Deployment"} if restarts else {"ConfigMap"})
    assert before["Deployment", "llm-model-m"] == after["Deployment", "llm-model-m"]


def test_the_chart_knows_every_setting_that_needs_a_restart():
    picked = re.search(r"pick \$config ([^)|}]*)", (CHART / "templates/_gateway-config.tpl").read_text())[1]
    assert set(shlex.split(picked)) == set(_NEED_RESTART) - {"host", "port"}, "change gateway.restartConfig"


def test_secrets_are_files_that_the_kubelet_updates_and_the_order_of_models_does_not_move_them():
    def outside(name):
        return {"name": name, "url": f"https://{name}.example", "apiKey": {"existingSecret": name, "key": "key"}}

    secrets = {"apiKeys": {"existingSecret": "keys"}, "hfToken": {"existingSecret": "hub"}}
    first, second = (render({"models": list(map(outside, names))} | secrets) for names in ("ab", "ba"))
    deployment = first["Deployment", GATEWAY]
    assert deployment == second["Deployment", GATEWAY]
    assert config_of(first)["upstreams"] == config_of(second)["upstreams"][::-1]

    container = container_of(deployment)
    assert not any("subPath" in mount for mount in container["volumeMounts"]), "the kubelet never updates those"
    _, *sources = volumes_of(deployment)["config"]["projected"]["sources"]
    files = {source["secret"]["name"]: f"/etc/gateway/{source['secret']['items'][0]['path']}" for source in sources}
    assert {variable["name"]: variable["value"] for variable in container["env"]}["HF_TOKEN_PATH"] == files["hub"]
    assert config_of(first)["api_key_list_file"] == files["keys"]
