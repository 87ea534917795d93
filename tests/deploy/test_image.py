import json

import pytest

from tests.deploy.image import stages
from tests.deploy.tools import DOCKER, Refused, run, tool


def test_hadolint_finds_nothing():
    assert run(tool("hadolint"), "--failure-threshold", "style", DOCKER / "Dockerfile") == ""


def test_the_last_stage_takes_only_the_environment_and_is_not_root():
    *_, final = stages()
    assert [rest for word, rest in final if word == "COPY"] == ["--from=build /opt/gateway /opt/gateway"]
    assert dict(final)["USER"] == "10001:10001"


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
