from pathlib import Path

import pytest
import yaml

from gateway.settings import load_settings
from tests.deploy.tools import CHART, DOCKER, Refused, compose


def published(services):
    return {name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s}


def test_only_the_gateway_and_the_ui_publish_ports():
    services = compose(".env.example")
    assert services.keys() == {"vllm", "gateway", "open-webui"}
    assert published(services) == {"gateway": ["127.0.0.1"], "open-webui": ["127.0.0.1"]}


def test_monitoring_stays_on_loopback_and_only_the_gateway_reaches_vllm():
    services = compose(".env.example", "--profile", "monitoring", LISTEN_ADDRESS="0.0.0.0")
    assert published(services) == {"gateway": ["0.0.0.0"], "open-webui": ["0.0.0.0"], "grafana": ["127.0.0.1"]}
    neighbours = {name for name, s in services.items() if s["networks"].keys() & services["vllm"]["networks"].keys()}
    assert neighbours == {"vllm", "gateway"}


def test_mounted_files_exist_and_monitoring_is_the_charts():
    services = compose(".env.example", "--profile", "monitoring")
    files = {Path(v["source"]) for s in services.values() for v in s["volumes"] if v["type"] == "bind"}
    assert all(file.is_file() and yaml.safe_load(file.read_text()) for file in files)
    assert files >= set((CHART / "monitoring").iterdir())


@pytest.mark.parametrize("variable", ["MODEL", "API_KEY"])
def test_it_does_not_start_without(variable):
    with pytest.raises(Refused, match=f"set {variable}"):
        compose(".env.example", **{variable: ""})


@pytest.mark.parametrize(("example", "gpus"), [("hyperclovax-seed-think-14b", 1), ("gemma-2-9b-two-gpus", 2)])
def test_the_model_is_split_over_the_reserved_gpus(example, gpus):
    services = compose(f"examples/{example}.env", HF_TOKEN="hf_token")
    vllm = services["vllm"]
    assert vllm["deploy"]["resources"]["reservations"]["devices"][0]["count"] == gpus
    assert vllm["command"][vllm["command"].index("--tensor-parallel-size") + 1] == str(gpus)
    assert vllm["environment"]["HF_TOKEN"] == services["gateway"]["environment"]["HF_TOKEN"] == "hf_token"


def test_the_cpu_override_asks_for_no_gpu_and_all_pin_one_version():
    cpu, gpu = compose("examples/smollm2-cpu.env")["vllm"], compose(".env.example")["vllm"]
    version = yaml.safe_load((CHART / "values.yaml").read_text())["vllm"]["image"]["tag"]
    assert (cpu["image"], gpu["image"]) == (f"vllm/vllm-openai-cpu:{version}", f"vllm/vllm-openai:{version}")
    assert "deploy" not in cpu


def test_a_local_model_is_where_the_gateway_can_read_its_tokenizer(tmp_path):
    services = compose(".env.example", MODELS_DIR=str(tmp_path), MODEL="/models/my model")
    assert services["vllm"]["command"][0] == "/models/my model"
    for name in ("vllm", "gateway"):
        assert {v["target"]: v["source"] for v in services[name]["volumes"]}["/models"] == str(tmp_path)


def test_the_gateway_has_time_to_drain():
    assert compose(".env.example")["gateway"]["stop_grace_period"] == "1m10s"
    assert load_settings(DOCKER / "gateway.yaml", {}).timeouts.drain < 70
