"""The installed gateway and real vLLM, started from the arguments and files that compose and the chart produce."""

import asyncio
import base64
import contextlib
import json
import os
from pathlib import Path

import httpx
import openai
import pytest
import yaml

from tests.deploy.tools import (
    CHART,
    DOCKER,
    EVERYTHING,
    GATEWAY,
    compose,
    config_of,
    container_of,
    pod_of,
    render,
    run,
    tool,
    vllm_arguments,
)
from tests.support.processes import answers, free_port, running, wait_until
from tests.support.real_vllm import ON_A_SMALL_CPU, standin_environment, standin_python
from tests.support.vocabulary import SMOLLM2

SMALL_MODELS = {"embedding", "rerank", "speech"}
SECRETS = {"gateway-keys": {"api-keys": "first-key,second-key"}, "outside": {"key": "outside-key\n"}}
VALUES = {
    "models": [{"name": SMOLLM2, "model": SMOLLM2, "gpus": 0, "args": [*ON_A_SMALL_CPU, "--max-model-len", 2048]}],
    "apiKeys": {"existingSecret": "gateway-keys"},
    "gateway": {"config": {"workers": 2}},
}
PARSE_WITH_VLLM = """
import json, sys
from vllm.entrypoints.cli.serve import make_arg_parser
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = make_arg_parser(FlexibleArgumentParser())
print(json.dumps([parser.parse_args(arguments).tensor_parallel_size for arguments in json.load(sys.stdin)]))
"""


def vllm_containers(objects):
    return [container_of(item) for (kind, name), item in objects.items() if kind == "Deployment" and "-model-" in name]


@pytest.fixture(scope="module")
def objects():
    return render(VALUES)


@pytest.fixture(scope="module")
def vllm(objects):
    if url := os.environ.get("TEST_SMOLLM2_URL"):
        yield url
        return
    (container,), port = vllm_containers(objects), free_port()
    address = {"--host=0.0.0.0": "--host=127.0.0.1", "--port=8000": f"--port={port}"}
    assert address.keys() <= set(container["args"])
    with running([*container["command"], *(address.get(word, word) for word in container["args"])], port) as server:
        server.wait_for(container["startupProbe"]["httpGet"]["path"], seconds=500)
        yield server.url


def projected_files(objects, item, secrets=SECRETS):
    mounts, files = {mount["name"]: mount["mountPath"] for mount in container_of(item)["volumeMounts"]}, {}
    secrets = secrets | {
        name: {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
        for (kind, name), secret in objects.items()
        if kind == "Secret"
    }
    for volume in pod_of(item)["spec"]["volumes"]:
        for source in volume.get("projected", {}).get("sources", ()):
            if secret := source.get("secret"):
                data = {entry["path"]: secrets[secret["name"]][entry["key"]] for entry in secret["items"]}
            else:
                data = objects["ConfigMap", source["configMap"]["name"]]["data"]
            files |= {f"{mounts[volume['name']]}/{name}": text for name, text in data.items()}
    return files


def as_kubelet(image, folder, objects, item, *urls):
    """The item's container, with its config volume filled from the ConfigMap and SECRETS. `urls` are the vLLMs'."""
    container = container_of(item)
    environment = {variable["name"]: variable["value"] for variable in container["env"]}
    writable = {mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")}
    assert {environment["HF_HOME"], "/tmp"} <= writable, "the root file system is read-only"
    hosts = {upstream["url"]: url for upstream, url in zip(config_of(objects)["upstreams"], urls, strict=False)}
    return image.container(folder, environment, projected_files(objects, item), hosts)


def ask(url, key, model=SMOLLM2, max_tokens=12):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as client:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        response = client.chat.completions.with_raw_response.create(
            model=model, messages=messages, temperature=0, max_tokens=max_tokens
        )
    assert "chat_route" not in response.headers.get("x-gateway-changes", ""), "the gateway got no tokenizer"
    return response.parse().choices[0].message.content


def metrics_statuses(gateway, key):
    with httpx.Client(base_url=gateway.url, trust_env=False) as http:
        return [http.get("/metrics", headers={"x-api-key": each}).status_code for each in (key, "second-key")]


def test_the_gateway_as_compose_starts_it(image, vllm, tmp_path):
    services = compose("examples/smollm2-cpu.env", VLLM_ARGS='--override-generation-config {"max_new_tokens": 3}')
    service, ui = services["gateway"], services["open-webui"]["environment"]
    files = {v["target"]: Path(v["source"]).read_text() for v in service["volumes"] if v["type"] == "bind"}
    # Compose leaves a variable unset if it has no value.
    environment = {name: value for name, value in service["environment"].items() if value is not None}
    container = image.container(tmp_path, environment, files, {"http://vllm:8000": vllm})
    with container.serving(service["command"]) as gateway:
        container.check_health()
        metrics_key = Path(container.environment["GATEWAY_METRICS_KEY_FILE"]).read_text()
        assert metrics_statuses(gateway, metrics_key) == [200, 401]
        assert metrics_statuses(gateway, ui["OPENAI_API_KEY"]) == [401, 401]
        assert "Paris" in ask(gateway.url, ui["OPENAI_API_KEY"])
        assert ask(gateway.url, ui["OPENAI_API_KEY"], max_tokens=None) == "The capital of"
        with pytest.raises(openai.AuthenticationError):
            ask(gateway.url, "another-key")
    assert gateway.process.returncode == 0
    assert list((tmp_path / "var/cache/gateway").rglob("tokenizer.json"))
    program, *check = services["vllm"]["healthcheck"]["test"][1:]
    run(program, *(word.replace("8000", vllm.rpartition(":")[2]) for word in check))


def test_the_gateway_as_the_chart_starts_it(image, vllm, objects, tmp_path):
    deployment, test = objects["Deployment", GATEWAY], objects["Pod", f"{GATEWAY}-verify"]
    container, spec = as_kubelet(image, tmp_path, objects, deployment, vllm), container_of(deployment)
    with container.serving(spec["args"]) as gateway:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            gateway.wait_for(spec[probe]["httpGet"]["path"])
        assert "Paris" in ask(gateway.url, "second-key")
        with pytest.raises(openai.AuthenticationError):
            ask(gateway.url, "another-key")
        assert metrics_statuses(gateway, projected_files(objects, deployment)["/etc/gateway/metrics-key"]) == [200, 401]
        container.hosts[f"http://{GATEWAY}:9000"] = gateway.url
        container.run(*test["spec"]["initContainers"][0]["command"])

        # A `helm upgrade` and an edit of the Secret, which leave the pod running.
        upgraded = render(VALUES | {"gateway": {"config": {"workers": 2, "aliases": {"gpt-4o": SMOLLM2}}}})
        assert upgraded["Deployment", GATEWAY] == deployment
        container.mount(projected_files(upgraded, deployment, {"gateway-keys": {"api-keys": "ann: third-key"}}))
        wait_until(lambda: "config reloaded" in gateway.log, "the reload")
        assert ask(gateway.url, "third-key", "gpt-4o", max_tokens=3) == "The capital of"
        with pytest.raises(openai.AuthenticationError):
            ask(gateway.url, "second-key")
    assert gateway.process.returncode == 0


def test_helm_test_verifies_the_model(image, vllm, objects, tmp_path):
    test = objects["Pod", f"{GATEWAY}-verify"]
    container = as_kubelet(image, tmp_path, objects, test, vllm)
    assert SMOLLM2 in container.run_entrypoint([*container_of(test)["args"], "--max-tokens", "4"])


async def test_an_outside_url_gets_its_own_key(image, fake, tmp_path):
    objects = render(
        {"models": [{"name": "m", "url": fake.url, "apiKey": {"existingSecret": "outside", "key": "key"}}]}
    )
    deployment = objects["Deployment", GATEWAY]
    serving = as_kubelet(image, tmp_path, objects, deployment).serving(container_of(deployment)["args"])
    fake.script = "\nParis.<|im_end|><|endofturn|>"

    def serve_and_ask():
        with serving as gateway:
            return ask(gateway.url, "a-client-key", "m")

    assert await asyncio.to_thread(serve_and_ask) == "Paris."
    assert fake.received[-1].headers["authorization"] == "Bearer outside-key"


def test_a_pod_with_no_tokenizer_fails_the_charts_readiness_probe(image, vllm, tmp_path):
    gated = {"name": "gated", "model": "org/gated"}
    offline = {"env": [{"name": "HF_HUB_OFFLINE", "value": "1"}]}
    objects = render({"models": [gated, {"name": SMOLLM2, "url": vllm}], "gateway": offline})
    deployment = objects["Deployment", GATEWAY]
    container = as_kubelet(image, tmp_path, objects, deployment, f"http://127.0.0.1:{free_port()}")
    with container.serving(container_of(deployment)["args"]) as gateway:
        probe = gateway.url + container_of(deployment)["readinessProbe"]["httpGet"]["path"]
        wait_until(lambda: answers(probe) or "could not get org/gated" in gateway.log, "the log to name the cause")
        assert not answers(probe)


def test_two_pods_continue_each_others_responses_through_the_charts_valkey(image, vllm, tmp_path):
    objects = render({"models": [{"name": SMOLLM2, "url": vllm}], "responseStore": {"valkey": {"enabled": True}}})
    valkey, deployment = container_of(objects["Deployment", f"{GATEWAY}-valkey"]), objects["Deployment", GATEWAY]
    port = free_port()
    with contextlib.ExitStack() as stack:
        command = [tool(*valkey["command"]), *valkey["args"], "--bind", "127.0.0.1", "--port", port]
        stack.enter_context(running(command, port, cwd=tmp_path))
        clients = []
        for _ in range(2):
            container = as_kubelet(image, tmp_path, objects, deployment)
            url = container.environment["GATEWAY_RESPONSE_STORE_URL"]
            container.environment["GATEWAY_RESPONSE_STORE_URL"] = url.replace(
                f"{GATEWAY}-valkey:6379", f"127.0.0.1:{port}"
            )
            gateway = stack.enter_context(container.serving(container_of(deployment)["args"]))
            clients.append(stack.enter_context(openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="none")))
        first = clients[0].responses.create(model=SMOLLM2, input="Hello.", max_output_tokens=2)
        second = clients[1].responses.create(
            model=SMOLLM2, input="Hello.", max_output_tokens=2, previous_response_id=first.id
        )
    assert second.usage.input_tokens > first.usage.input_tokens


def test_vllm_accepts_the_arguments_of_every_example(tmp_path):
    stacks = [compose(file) for file in sorted((DOCKER / "examples").iterdir())]
    commands = [vllm_arguments(services["vllm"], tmp_path) for services in stacks]
    commands += [services[name]["command"] for services in stacks for name in services.keys() & SMALL_MODELS]
    examples = [yaml.safe_load(file.read_text()) for file in sorted((CHART / "examples").iterdir())]
    commands += [
        container["args"] for values in [*examples, EVERYTHING] for container in vllm_containers(render(values))
    ]
    output = run(standin_python(), "-c", PARSE_WITH_VLLM, input=json.dumps(commands), env=standin_environment())
    sizes = json.loads(output.splitlines()[-1])
    assert sizes == [2 if "gemma" in command[0] else 1 for command in commands]
