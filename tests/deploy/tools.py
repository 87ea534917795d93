"""Running the deployment tools, and reading what compose and Helm make."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.vocabulary import ROOT

DOCKER = ROOT / "docker"
CHART = ROOT / "deploy" / "helm"
GATEWAY = "llm-vllm-gateway"
EVERYTHING = yaml.safe_load(Path(__file__).with_name("everything.yaml").read_text())


class Refused(Exception):
    """A program failed. The message is its output."""


def tool(name):
    return Path(os.environ["DEPLOY_TOOLS"]) / name


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=500, **options)
    if done.returncode:
        raise Refused(done.stdout + done.stderr)
    return done.stdout


def compose(env_file, *options, **variables):
    """The services, as `docker compose config` resolves them."""
    command = [tool("docker-compose"), "--env-file", env_file, *options, "config", "--format", "json"]
    return json.loads(run(*command, cwd=DOCKER, env={"API_KEY": "the-key"} | variables))["services"]


def helm(*arguments, values=None):
    given = ["--values", "-"] if values is not None else []
    return run(tool("helm"), *arguments, *given, input=yaml.safe_dump(values))


def render(values, release="llm", chart=CHART):
    """The chart's objects, by kind and name."""
    text = helm("template", release, chart, "--namespace", "serving", values=values)
    objects = list(filter(None, yaml.safe_load_all(text)))
    named = {(item["kind"], item["metadata"]["name"]): item for item in objects}
    assert len(named) == len(objects), "two objects share a name"
    return named


def pod_of(item):
    return item if item["kind"] == "Pod" else item["spec"]["template"]


def container_of(item):
    (container,) = pod_of(item)["spec"]["containers"]
    return container


def volumes_of(item):
    return {volume["name"]: volume for volume in pod_of(item)["spec"]["volumes"]}


def config_of(objects):
    return yaml.safe_load(objects["ConfigMap", GATEWAY]["data"]["config.yaml"])


def model(**settings):
    """Values with one model, whose Deployment is llm-model-m."""
    return {"models": [{"name": "m", "model": "org/m"} | settings]}


def vllm_arguments(service, folder):
    """What compose's entry point gives `vllm serve`."""
    for volume in service["volumes"]:
        if volume["target"].startswith("/opt/entrypoint/"):
            shutil.copy(volume["source"], folder / Path(volume["target"]).name)
    (folder / "vllm").write_text('#!/bin/sh\nprintf "%s\\0" "$@"\n')
    (folder / "vllm").chmod(0o755)
    script = service["entrypoint"][1].replace("/opt/entrypoint", str(folder))
    # -S leaves it only the standard library.
    printed = run(sys.executable, "-S", script, *service["command"], env=service["environment"] | {"PATH": str(folder)})
    serve, *arguments, _ = printed.split("\0")
    assert serve == "serve"
    return arguments
