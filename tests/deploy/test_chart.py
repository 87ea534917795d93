import re
import tomllib

import pytest
import yaml

from tests.deploy.tools import CHART, EVERYTHING, Refused, container_of, helm, pod_of, render
from tests.support.vocabulary import ROOT

GATEWAY = "llm-vllm-gateway"
EXAMPLES = {file.stem: yaml.safe_load(file.read_text()) for file in (CHART / "examples").iterdir()}
VALUES = {"default": {}, "everything": EVERYTHING, **EXAMPLES}


@pytest.fixture(scope="module")
def objects():
    return render(EVERYTHING)


def selected(objects, selector):
    """The names of the Deployments and Pods whose pods have these labels."""
    pods = {name: pod_of(item) for (kind, name), item in objects.items() if kind in ("Deployment", "Pod")}
    return {name for name, pod in pods.items() if selector.items() <= pod["metadata"]["labels"].items()}


def volumes_of(item):
    return {volume["name"]: volume for volume in pod_of(item)["spec"]["volumes"]}


def model(**settings):
    return {"models": [{"name": "m", "model": "org/m"} | settings]}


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
        ({"ingress": {"enabled": True, "tlsSecret": "tls"}}, "needs ingress.host"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    with pytest.raises(Refused, match=cause):
        render(values)


def test_the_config(objects):
    config = yaml.safe_load(objects["ConfigMap", GATEWAY]["data"]["config.yaml"])
    services = {f"http://{name}:8000" for kind, name in objects if kind == "Service" and name != GATEWAY}
    assert {upstream["url"] for upstream in config["upstreams"]} == services | {"https://vllm.example/v1"}
    assert config["models"] == {
        "gemma": {
            "tokenizer": "google/gemma-2-9b-it",
            "tokenizer_revision": "1234567",
            "defaults": {"temperature": 0.3},
        },
        "Team/Tuned_Model v1.5": {"tokenizer": "/models/tuned"},
        "hyperclovax": {"tokenizer": "naver-hyperclovax/HyperCLOVAX-SEED-Think-14B"},
        "outside": {"tokenizer": "Qwen/Qwen3-32B"},
    }
    assert (config["limits"], config["timeouts"]) == ({"body_bytes": 67108864}, {"drain": 120, "idle": 60})
    assert pod_of(objects["Deployment", GATEWAY])["spec"]["terminationGracePeriodSeconds"] > 120 + 5


def test_a_new_config_restarts_the_gateway_and_no_vllm():
    before, after = render(model()), render(model() | {"gateway": {"config": {"background_tasks": False}}})
    assert {key for key in before if before[key] != after[key]} == {("ConfigMap", GATEWAY), ("Deployment", GATEWAY)}


def test_every_pod_can_get_the_tokenizers_and_has_no_service_variables(objects):
    for item in (item for (kind, _), item in objects.items() if kind in ("Deployment", "Pod")):
        container = container_of(item)
        assert "HF_TOKEN" in {variable["name"] for variable in container["env"]}
        assert {"name": "models", "mountPath": "/models", "readOnly": True} in container["volumeMounts"]
        assert pod_of(item)["spec"]["enableServiceLinks"] is False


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


def test_selectors_pick_their_own_pods(objects):
    for (kind, name), item in objects.items():
        if kind in ("Service", "Deployment", "PodDisruptionBudget"):
            selector = item["spec"]["selector"]
            assert selected(objects, selector.get("matchLabels", selector)) == {name}
    monitored = objects["ServiceMonitor", GATEWAY]["spec"]["selector"]["matchLabels"]
    assert monitored.items() <= objects["Service", GATEWAY]["metadata"]["labels"].items()


def test_only_the_gateway_and_its_test_reach_vllm(objects):
    policy = objects["NetworkPolicy", GATEWAY]["spec"]
    guarded = selected(objects, policy["podSelector"]["matchLabels"])
    assert guarded == {name for kind, name in objects if kind == "Deployment"} - {GATEWAY}
    (rule,) = policy["ingress"]
    let_in = [selected(objects, peer["podSelector"]["matchLabels"]) for peer in rule["from"]]
    assert let_in == [{GATEWAY}, {f"{GATEWAY}-verify"}]


def test_the_ingress_streams_and_keeps_metrics_inside(objects):
    ingress = objects["Ingress", GATEWAY]
    assert ingress["metadata"]["annotations"]["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    assert [path["path"] for path in ingress["spec"]["rules"][0]["http"]["paths"]] == ["/v1"]


def test_the_autoscaler_alone_sets_replicas(objects):
    assert "replicas" not in objects["Deployment", GATEWAY]["spec"]


@pytest.mark.parametrize("release", ["7", "a.b", "r" * 53])
def test_any_names_make_distinct_services(release):
    names = ["a.b", "a-b", "A-B", "한국어", "日本語", "gateway", "m" * 80, "m" * 81, "true"]
    objects = render({"models": [{"name": name, "model": "org/m"} for name in names]}, release)
    services = [name for kind, name in objects if kind == "Service"]
    assert len(services) == len(names) + 1
    assert all(re.fullmatch("[a-z]([a-z0-9-]{0,61}[a-z0-9])?", name) for name in services)
