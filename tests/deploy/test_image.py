import json
import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.deploy.image import stages
from tests.deploy.tools import DOCKER, Refused, run, tool
from tests.support.vocabulary import ROOT

PINS = re.findall(r"^([\w-]+)==(\S+)", (DOCKER / "requirements.txt").read_text(), re.MULTILINE)
LOCKED = dict(PINS)  # a package may have a pin for each version of Python


def test_hadolint_finds_nothing():
    assert run(tool("hadolint"), "--failure-threshold", "style", DOCKER / "Dockerfile") == ""


def test_the_last_stage_takes_only_the_environment_and_is_not_root():
    *_, final = stages()
    assert [rest for word, rest in final if word == "COPY"] == ["--from=build /opt/gateway /opt/gateway"]
    assert dict(final)["USER"] == "10001:10001"


def test_the_lock_file_has_what_the_project_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for needed in map(Requirement, project["dependencies"] + extras["otel"] + extras["redis"]):
        version = LOCKED.get(canonicalize_name(needed.name))
        assert version and version in needed.specifier, f"the lock file lacks {needed}: run `make image-lock`"


def test_the_image_holds_only_locked_versions(image):
    names = (path.stem.split("-") for path in image.root.glob("opt/gateway/lib/*/site-packages/*.dist-info"))
    installed = {canonicalize_name(name): version for name, version in names}
    assert dict(installed.items() - set(PINS)).keys() == {"vllm-gateway"}
    assert "redis" in installed


def test_the_install_is_small_and_whole(image, tmp_path):
    container = image.container(tmp_path, {}, {}, {})
    assert "hyperclovax-seed-think-14b" in container.run_entrypoint(["profiles"])
    assert "--upstream" in container.run_entrypoint([*json.loads(image.instructions["CMD"]), "--help"])
    files = [path for path in image.root.rglob("*") if path.is_file() and not path.is_symlink()]
    assert "hyperclovax.jinja" in {path.name for path in files}
    assert sum(path.stat().st_size for path in files) < 200e6


def test_the_health_check_fails_with_no_gateway(image, tmp_path):
    with pytest.raises(Refused, match="ConnectionRefusedError"):
        image.container(tmp_path, {}, {}, {}).check_health()
