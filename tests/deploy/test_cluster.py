"""The chart on a real kube-apiserver with etcd. With no node, objects are validated and stored, and none runs."""

import json
import secrets
import ssl
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest
import yaml

from gateway.settings import Settings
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
    run,
    tool,
    volumes_of,
)
from tests.support.processes import free_port, running, wait_until

RELEASED = Path(__file__).with_name("released")


@dataclass
class Cluster:
    api: httpx.Client
    kubeconfig: Path

    def helm(self, *arguments, values=None):
        return helm("--kubeconfig", self.kubeconfig, *arguments, values=values)

    def create(self, path, item, **parameters):
        response = self.api.post(path, json=item, params={"fieldValidation": "Strict", **parameters})
        if not response.is_success:
            raise Refused(response.text)
        return response.json()

    def objects(self, namespace, plural):
        group = "/apis/apps/v1" if plural == "deployments" else "/api/v1"
        items = self.api.get(f"{group}/namespaces/{namespace}/{plural}").json()["items"]
        return {item["metadata"]["name"]: item | {"kind": plural} for item in items}


def api_server_command(folder, port, etcd_url, token):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    flags = {
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "etcd-servers": etcd_url,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
        # No controller runs that would make the default account.
        "disable-admission-plugins": "ServiceAccount",
    }
    return [tool("kube-apiserver"), *(f"--{name}={value}" for name, value in flags.items())]


def etcd_command(folder, url):
    peer = f"http://127.0.0.1:{free_port()}"
    return [
        *[tool("etcd"), f"--data-dir={folder / 'etcd'}", f"--initial-cluster=default={peer}"],
        *[f"--listen-client-urls={url}", f"--advertise-client-urls={url}"],
        *[f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"],
    ]


def write_kubeconfig(folder, url, token):
    config = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "certificate.pem"}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    file = folder / "kubeconfig"
    file.touch(0o600)
    file.write_text(json.dumps(config))
    return file


def add_operator_kind(cluster, kind):
    """The Prometheus Operator's kind by name alone, without its schema."""
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
    }
    definition = {"metadata": {"name": f"{plural}.monitoring.coreos.com"}, "spec": spec}
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    wait_until(lambda: kind in cluster.api.get("/apis/monitoring.coreos.com/v1").text, kind)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, token, etcd_port = tmp_path_factory.mktemp("cluster"), secrets.token_hex(), free_port()
    with running(etcd_command(folder, f"http://127.0.0.1:{etcd_port}"), etcd_port) as etcd:
        etcd.wait_for("/health")
        port = free_port()
        url, command = f"https://127.0.0.1:{port}", api_server_command(folder, port, etcd.url, token)
        trust = ssl.create_default_context(cafile=folder / "certificate.pem")
        headers = {"authorization": f"Bearer {token}"}
        with (
            running(command, port) as server,
            httpx.Client(base_url=url, verify=trust, headers=headers, timeout=60, trust_env=False) as api,
        ):

            def is_ready():
                assert server.process.poll() is None, server.log[-4000:]
                try:
                    return api.get("/readyz").is_success
                except httpx.TransportError:
                    return False

            wait_until(is_ready, "kube-apiserver", 200)
            cluster = Cluster(api, write_kubeconfig(folder, url, token))
            for kind in ("ServiceMonitor", "PrometheusRule"):
                add_operator_kind(cluster, kind)
            yield cluster


def test_install_upgrade_and_uninstall(cluster):
    where = ["--namespace", "lifecycle"]

    def deployments():
        return cluster.api.get("/apis/apps/v1/namespaces/lifecycle/deployments").json()["items"]

    assert "WARNING: apiKeys" in cluster.helm("install", "llm", CHART, *where, "--create-namespace")
    assert len(deployments()) == 2
    assert "WARNING" not in cluster.helm("upgrade", "llm", CHART, *where, values=EVERYTHING)
    assert len(deployments()) == 5
    cluster.helm("uninstall", "llm", *where)
    assert deployments() == []


@pytest.mark.parametrize("how", ["values", "reuse-values"])
def test_an_upgrade_from_the_released_chart_keeps_every_cache_and_address(cluster, how):
    def kept():
        named = cluster.objects(how, "persistentvolumeclaims") | cluster.objects(how, "configmaps")
        services = cluster.objects(how, "services")
        return (
            {
                name: item["metadata"]["uid"]
                for name, item in named.items()
                if "deletionTimestamp" not in item["metadata"]
            },
            {name: item["spec"]["clusterIP"] for name, item in services.items() if item["spec"]["clusterIP"] != "None"},
            {name: volumes_of(item).get("cache") for name, item in cluster.objects(how, "deployments").items()},
        )

    where, values = ["--namespace", how], ["--values", RELEASED / "values.yaml"]
    cluster.helm("install", "llm", RELEASED / "vllm-gateway-0.1.0.tgz", *where, "--create-namespace", *values)
    before = kept()
    assert "llm-model-hyperclovax" in before[0]
    cluster.helm("upgrade", "llm", CHART, *where, *(values if how == "values" else ["--reuse-values"]))
    assert kept() == before

    config = yaml.safe_load(cluster.objects(how, "configmaps")[GATEWAY]["data"]["config.yaml"])
    assert Settings.model_validate(config).models["gemma"].defaults.temperature == 0.3
    assert cluster.objects(how, "services")["llm-pods-gemma"]["spec"]["clusterIP"] == "None"
    deployments = cluster.objects(how, "deployments")
    assert container_of(deployments[GATEWAY])["readinessProbe"]["httpGet"]["path"] == "/ready?strict=true"
    assert container_of(deployments["llm-model-gemma"])["securityContext"]["capabilities"]["add"] == ["DAC_OVERRIDE"]


def test_going_from_two_replicas_to_one_leaves_the_last_pod_alone(cluster):
    def deployed(**settings):
        where = ["--namespace", "scaling", "--create-namespace"]
        cluster.helm("upgrade", "--install", "llm", CHART, *where, values=model(**settings))
        return cluster.objects("scaling", "deployments")["llm-model-m"]

    two, one = deployed(replicas=2), deployed(replicas=1)
    assert (one["spec"]["replicas"], pod_of(one)) == (1, pod_of(two))
    assert "persistentVolumeClaim" in volumes_of(deployed(replicas=1, cache={"perReplica": False}))["cache"]


def test_the_notes_tell_of_what_will_not_work(cluster):
    values = model(args=["--chat-template", "/vllm-workspace/own.jinja"])
    values |= {"serviceMonitor": {"enabled": True}, "networkPolicy": {"enabled": True}}
    notes = cluster.helm("install", "notes", CHART, values=values)
    assert "cannot read /vllm-workspace/own.jinja" in notes
    assert "share no responseStore" in notes


@pytest.mark.parametrize("example", sorted((CHART / "examples").iterdir()), ids=lambda file: file.stem)
def test_the_examples_install(cluster, example):
    assert "STATUS: deployed" in cluster.helm(
        "install", example.stem, CHART, values=yaml.safe_load(example.read_text())
    )


def test_the_server_does_refuse_a_field_outside_its_schema(cluster):
    with pytest.raises(Refused, match="runAsNobody"):
        cluster.helm("install", "wrong", CHART, values={"gateway": {"securityContext": {"runAsNobody": True}}})


def test_the_gateway_and_its_test_meet_the_restricted_standard_and_vllm_the_baseline(cluster):
    def create_pod(namespace, item):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": pod_of(item)["spec"]}
        return cluster.create(f"/api/v1/namespaces/{namespace}/pods", pod, dryRun="All")

    for level in ("restricted", "baseline"):
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": level, "labels": labels}})
    cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "serving"}, "value": 1})
    objects = render(EVERYTHING)
    for key in [("Deployment", GATEWAY), ("Deployment", f"{GATEWAY}-valkey"), ("Pod", f"{GATEWAY}-verify")]:
        assert create_pod("restricted", objects[key])["spec"]["securityContext"]["runAsNonRoot"]
    create_pod("baseline", objects["Deployment", "llm-model-gemma"])
    with pytest.raises(Refused, match="runAsNonRoot"):
        create_pod("restricted", objects["Deployment", "llm-model-gemma"])


def test_the_key_that_the_monitor_sends_lasts_through_an_upgrade(cluster):
    keys = []
    for command in ("install", "upgrade"):
        cluster.helm(command, "keyed", CHART, values={"serviceMonitor": {"enabled": True}})
        path = "namespaces/default/{}/keyed-vllm-gateway".format
        [endpoint] = cluster.api.get(f"/apis/monitoring.coreos.com/v1/{path('servicemonitors')}").json()["spec"][
            "endpoints"
        ]
        secret, sent = cluster.api.get(f"/api/v1/{path('secrets')}").json(), endpoint["authorization"]["credentials"]
        assert sent["name"] == secret["metadata"]["name"]
        keys.append(secret["data"][sent["key"]])
    assert keys[0] == keys[1]
