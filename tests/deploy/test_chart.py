import re
import tomllib

import pytest
import yaml

from tests.deploy.tools import (
    CHART,
    EVERYTHING,
    GATEWAY,
    Refused,
    container_of,
    helm,
    model,
    pod_of,
    render,
    volumes_of,
)
from tests.support.vocabulary import ROOT

VALKEY = f"{GATEWAY}-valkey"
EXAMPLES = {file.stem: yaml.safe_load(file.read_text()) for file in (CHART / "examples").iterdir()}
VALUES = {"default": {}, "everything": EVERYTHING, **EXAMPLES}


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


def selected(objects, selector):
    """The names of the Deployments and Pods whose pods have these labels."""
    pods = {name: pod_of(item) for (kind, name), item in objects.items() if kind in ("Deployment", "Pod")}
    return {name for name, pod in pods.items() if selector.items() <= pod["metadata"]["labels"].items()}


@pytest.mark.parametrize("name", VALUES)
def test_lint(name):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, values=VALUES[name])


def test_the_default_image_tag_is_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container_of(render({})["Deployment", GATEWAY])["image"] == f"vllm-gateway:{version}"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"gateway": {"replica": 2}}, "replica"),
        ({"models": []}, "models"),
        ({"models": [{"name": "m"}]}, "missing property 'model'"),
        (model(url="http://vllm.example"), "'model' not allowed"),
        ({"models": [{"name": "m", "url": "vllm.example:8000"}]}, "url"),
        (model(gpu=2), "gpu"),
        (model(tensorParallelSize=2), "tensorParallelSize of 2, but gpus is 1"),
        ({"models": model()["models"] * 2}, "stands twice"),
        (model(model="/models/m"), "cannot get the tokenizer"),
        (model(model="s3://bucket/m"), "cannot get the tokenizer"),
        ({"gateway": {"config": {"api_keys": ["secret"]}}}, "api_keys"),
        ({"gateway": {"config": {"limit": {}}}}, "'limit' not allowed"),
        ({"gateway": {"config": {"models": {"m": {"defaults": {"temprature": 1}}}}}}, "'temprature' not allowed"),
        ({"gateway": {"config": {"keys": {"ann": {"inflight": 1}}}}}, "'inflight' not allowed"),
        ({"gateway": {"config": {"aliases": {"a": {"modle": "m"}}}}}, "'modle' not allowed"),
        (model(args=["--tokenizer", "/opt/tokenizer"]), "cannot get the tokenizer"),
        (model(args=["--override-generation-config", "{temperature: 0}"]), "must be a JSON object"),
        (model(replicas=2, cache={"perReplica": False}), "ReadWriteMany"),
        ({"vllm": {"image": {"digest": "latest"}}}, "digest"),
        ({"responseStore": {"existingSecret": "s", "valkey": {"enabled": True}}}, "not both"),
        ({"ingress": {"enabled": True, "tlsSecret": "tls"}}, "needs ingress.host"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    with pytest.raises(Refused, match=cause):
        render(values)


def test_the_gateway_has_time_to_drain(objects):
    assert pod_of(objects["Deployment", GATEWAY])["spec"]["terminationGracePeriodSeconds"] > 120 + 5


def test_every_pod_can_read_the_models_and_has_no_service_variables(objects):
    for (kind, name), item in objects.items():
        if kind in ("Deployment", "Pod") and name != VALKEY:
            assert {"name": "models", "mountPath": "/models", "readOnly": True} in container_of(item)["volumeMounts"]
            assert pod_of(item)["spec"]["enableServiceLinks"] is False
    assert "HF_TOKEN" in {
        variable["name"] for variable in container_of(objects["Deployment", "llm-model-gemma"])["env"]
    }


@pytest.mark.parametrize(
    ("name", "image"), [(GATEWAY, "vllm-gateway:[0-9.]+"), ("llm-model-gemma", "vllm/vllm-openai:v[0-9.]+")]
)
def test_the_pod_settings_of_both_kinds(objects, name, image):
    deployment = objects["Deployment", name]
    pod, container = pod_of(deployment), container_of(deployment)
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["priorityClassName"]) == ("inference", "serving")
    assert pod["metadata"]["labels"]["team"] == "research"
    assert container["envFrom"] == [{"configMapRef": {"name": "proxy"}}]
    assert volumes_of(deployment)["profiles"]["configMap"] == {"name": "profiles"}
    assert {"name": "profiles", "mountPath": "/profiles"} in container["volumeMounts"]
    assert re.fullmatch(f"{image}@{EVERYTHING['vllm']['image']['digest']}", container["image"])


@pytest.mark.parametrize(
    ("tag", "has_flag"),
    [("v0.32.0", True), ("v0.35.1-cu129", True), ("latest", True), ("v0.24.0", False), ("own", False)],
)
def test_a_models_own_image_has_no_other_digest_and_only_flags_that_it_knows(tag, has_flag):
    values = model(image={"tag": tag}) | {"vllm": {"image": EVERYTHING["vllm"]["image"]}}
    container = container_of(render(values)["Deployment", "llm-model-m"])
    assert container["image"] == f"vllm/vllm-openai:{tag}"
    assert ("--enable-scale-out" in container["args"]) == has_flag
    knows_of_sleep = tag in ("v0.35.1-cu129", "latest")
    assert container["readinessProbe"]["httpGet"]["path"] == ("/health_generate" if knows_of_sleep else "/health")
    assert container["livenessProbe"]["httpGet"]["path"] == "/health"


@pytest.mark.parametrize(
    ("settings", "added"),
    [
        ({}, ["DAC_OVERRIDE"]),
        ({"podSecurityContext": {"runAsUser": 1000}}, None),
        ({"securityContext": {"runAsNonRoot": True}}, None),
        ({"securityContext": {"capabilities": {"add": []}}}, []),
    ],
)
def test_only_root_gets_the_capability_to_read_another_users_weights(settings, added):
    context = container_of(render(model(**settings))["Deployment", "llm-model-m"])["securityContext"]
    assert (context["capabilities"]["drop"], context["capabilities"].get("add")) == (["ALL"], added)


def test_a_models_own_settings(objects):
    gemma = objects["Deployment", "llm-model-gemma"]
    container = container_of(gemma)
    assert container["resources"]["limits"] == {"memory": "64Gi", "nvidia.com/gpu": 2}
    assert {"--tensor-parallel-size=2", "--revision=1234567", "1000000", "0.85"} <= set(container["args"])
    assert container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] == 3600
    assert (gemma["spec"]["replicas"], volumes_of(gemma)["shm"]["emptyDir"]["medium"]) == (2, "Memory")

    without_gpu = container_of(render(model(gpus=0))["Deployment", "llm-model-m"])
    assert (without_gpu["resources"], "--tensor-parallel-size=1" in without_gpu["args"]) == ({}, True)


@pytest.mark.parametrize(
    ("settings", "source", "claims"),
    [
        ({}, "persistentVolumeClaim", 1),
        ({"replicas": 2}, "ephemeral", 0),
        ({"replicas": 2, "cache": {"accessMode": "ReadWriteMany"}}, "persistentVolumeClaim", 1),
        ({"cache": {"existingClaim": "mine"}}, "persistentVolumeClaim", 0),
        ({"cache": {"enabled": False}}, "emptyDir", 0),
    ],
)
def test_the_cache(settings, source, claims):
    objects = render(model(**settings))
    assert source in volumes_of(objects["Deployment", "llm-model-m"])["cache"]
    assert sum(kind == "PersistentVolumeClaim" for kind, _ in objects) == claims


@pytest.mark.parametrize("cache", [{"perReplica": True}, {"accessMode": "ReadWriteMany"}])
def test_with_a_chosen_cache_the_number_of_replicas_restarts_nothing(cache):
    one, two = (render(model(replicas=n, cache=cache))["Deployment", "llm-model-m"] for n in (1, 2))
    assert pod_of(one) == pod_of(two)


def test_selectors_pick_their_own_pods(objects):
    for (kind, name), item in objects.items():
        if kind in ("Service", "Deployment", "PodDisruptionBudget"):
            selector = item["spec"]["selector"]
            owner = item["metadata"]["labels"].get("vllm-gateway/model", name)
            assert selected(objects, selector.get("matchLabels", selector)) == {owner}


def test_the_gateway_and_each_vllm_are_scraped_once(objects):
    services = {name: item["metadata"]["labels"] for (kind, name), item in objects.items() if kind == "Service"}
    monitors = [
        item["spec"]["selector"]["matchLabels"] for (kind, _), item in objects.items() if kind == "ServiceMonitor"
    ]
    scraped = [name for wanted in monitors for name, labels in services.items() if wanted.items() <= labels.items()]
    assert sorted(scraped) == sorted(name for kind, name in objects if kind == "Deployment" and name != VALKEY)


def test_who_reaches_vllm_and_valkey(objects):
    def guarded_and_let_in(name):
        policy = objects["NetworkPolicy", name]["spec"]
        (rule,) = policy["ingress"]
        let_in = [
            selected(objects, peer["podSelector"]["matchLabels"]) for peer in rule["from"] if "podSelector" in peer
        ]
        return selected(objects, policy["podSelector"]["matchLabels"]), let_in

    vllms = {name for kind, name in objects if kind == "Deployment"} - {GATEWAY, VALKEY}
    assert guarded_and_let_in(GATEWAY) == (vllms, [{GATEWAY}, {f"{GATEWAY}-verify"}])
    assert guarded_and_let_in(VALKEY) == ({VALKEY}, [{GATEWAY}])


@pytest.mark.parametrize(
    ("secret", "policy", "is_guarded"),
    [("keys", {}, True), ("", {}, False), ("keys", {"enabled": False}, False), ("", {"enabled": True}, True)],
)
def test_no_pod_gets_around_the_keys_by_default(secret, policy, is_guarded):
    objects = render({"apiKeys": {"existingSecret": secret}, "networkPolicy": policy})
    assert (("NetworkPolicy", GATEWAY) in objects) == is_guarded


def test_the_operators_prometheus_reaches_a_guarded_vllm():
    objects = render({"apiKeys": {"existingSecret": "keys"}, "serviceMonitor": {"enabled": True}})
    peer = objects["NetworkPolicy", GATEWAY]["spec"]["ingress"][0]["from"][-1]
    assert peer["namespaceSelector"] == {}
    assert "prometheus" in peer["podSelector"]["matchExpressions"][0]["values"]


def test_the_ingress_streams_and_keeps_metrics_inside(objects):
    ingress = objects["Ingress", GATEWAY]
    assert ingress["metadata"]["annotations"]["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    assert [path["path"] for path in ingress["spec"]["rules"][0]["http"]["paths"]] == ["/v1", "/rollouts"]


def test_the_autoscaler_alone_sets_replicas(objects):
    assert "replicas" not in objects["Deployment", GATEWAY]["spec"]
    autoscaled = objects["Deployment", "llm-model-hyperclovax"]
    assert "replicas" not in autoscaled["spec"]
    assert "ephemeral" in volumes_of(autoscaled)["cache"]
    assert ("PodDisruptionBudget", "llm-model-hyperclovax") in objects


@pytest.mark.parametrize("release", ["7", "a.b", "r" * 53])
def test_any_names_make_distinct_services(release):
    names = ["a.b", "a-b", "A-B", "한국어", "日本語", "gateway", "m" * 80, "m" * 81, "true"]
    objects = render({"models": [{"name": name, "model": "org/m"} for name in names]}, release)
    services = [name for kind, name in objects if kind == "Service"]
    assert len(services) == 2 * len(names) + 1
    assert all(re.fullmatch("[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in services)
