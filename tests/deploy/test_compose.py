import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from gateway.settings import load_settings
from tests.deploy.tools import CHART, DOCKER, Refused, compose, vllm_arguments


def published(services):
    return {name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s}


def neighbours(services, of):
    return {name for name, s in services.items() if s["networks"].keys() & services[of]["networks"].keys()} - {of}


def test_only_the_gateway_and_the_ui_publish_ports():
    services = compose(".env.example")
    assert services.keys() == {"vllm", "gateway", "open-webui"}
    assert published(services) == {"gateway": ["127.0.0.1"], "open-webui": ["127.0.0.1"]}


def test_monitoring_stays_on_loopback_and_few_reach_vllm_and_valkey():
    services = compose(".env.example", "--profile", "*", LISTEN_ADDRESS="0.0.0.0")
    assert published(services) == {"gateway": ["0.0.0.0"], "open-webui": ["0.0.0.0"], "grafana": ["127.0.0.1"]}
    assert neighbours(services, "vllm") == {"gateway", "prometheus"}
    assert neighbours(services, "valkey") == {"gateway"}
    assert neighbours(services, "open-webui") == {"gateway"}


def test_prometheus_reads_the_key_that_the_gateway_makes():
    services = compose(".env.example", "--profile", "monitoring")
    mounts = {name: v["target"] for name, s in services.items() for v in s["volumes"] if v["source"] == "metrics-key"}
    assert mounts.keys() == {"gateway", "prometheus"}
    written = Path(services["gateway"]["environment"]["GATEWAY_METRICS_KEY_FILE"]).relative_to(mounts["gateway"])
    job = yaml.safe_load((DOCKER / "monitoring" / "prometheus.yaml").read_text())["scrape_configs"][0]
    assert Path("/etc/prometheus", job["authorization"]["credentials_file"]) == mounts["prometheus"] / written


def test_mounted_files_exist_and_monitoring_is_the_charts():
    services = compose(".env.example", "--profile", "monitoring")
    files = {Path(v["source"]) for s in services.values() for v in s["volumes"] if v["type"] == "bind"}
    assert all(file.is_file() and (file.suffix == ".py" or yaml.safe_load(file.read_text())) for file in files)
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


@pytest.mark.parametrize(
    "line",
    [
        """--a {"t": 0.1, "s": "it's {x}"} --b=["c d"] --e 'f; g'""",
        """--a '{"t": 0.1, "s": "it'"'"'s {x}"}' '--b=["c d"]' --e "f; g\"""",
        r"""--a "{\"t\": 0.1, \"s\": \"it's {x}\"}" --b=[\"c\ d\"] --e f\;\ g""",
    ],
)
def test_vllm_args_keep_their_quotes(line, tmp_path):
    (tmp_path / "env").write_text(f"MODEL=org/m\nVLLM_ARGS={line}\n")
    arguments = vllm_arguments(compose(tmp_path / "env")["vllm"], tmp_path)
    assert arguments[-5:] == ["--a", """{"t": 0.1, "s": "it's {x}"}""", '--b=["c d"]', "--e", "f; g"]
    assert "--enable-scale-out" in arguments


def test_an_open_quote_in_vllm_args_is_named(tmp_path):
    with pytest.raises(Refused, match="VLLM_ARGS: No closing quotation"):
        vllm_arguments(compose(".env.example", VLLM_ARGS="--a 'b")["vllm"], tmp_path)


def test_all_that_download_get_the_hubs_settings():
    hub = {"HF_ENDPOINT": "https://hub.example", "HF_HUB_OFFLINE": "1", "HF_TOKEN": "hf_token"}
    services = compose("examples/chat-documents-speech.env", **hub)
    for name in services.keys() - {"open-webui"}:
        assert hub.items() <= services[name]["environment"].items()
    # The hub's client would take an empty one for its address.
    assert compose(".env.example", HF_ENDPOINT="")["vllm"]["environment"]["HF_ENDPOINT"].startswith("https://")


def test_the_gateway_gets_only_the_otel_variables_that_are_set(tmp_path):
    (tmp_path / "env").write_text((DOCKER / ".env.example").read_text().replace("#OTEL_", "OTEL_"))
    given = compose(tmp_path / "env", OTEL_SERVICE_NAME="llm")["gateway"]["environment"]
    otel = {name: value for name, value in given.items() if name.startswith("OTEL_") and value is not None}
    assert otel == {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.example:4318", "OTEL_SERVICE_NAME": "llm"}


def test_open_webui_gets_each_kind_of_model_through_the_gateway():
    services = compose("examples/chat-documents-speech.env")
    ui = services["open-webui"]["environment"]
    uses = {"embedding": "RAG_EMBEDDING_MODEL", "rerank": "RAG_RERANKING_MODEL", "speech": "AUDIO_STT_MODEL"}
    for name, variable in uses.items():
        assert ui[variable] == services[name]["command"][0]
        assert f"--upstream=http://{name}:8000" in services["gateway"]["command"]
        assert "open-webui" not in neighbours(services, name)
    assert all(value.startswith("http://gateway:9000") for name, value in ui.items() if name.endswith("_URL"))
    assert ui["RAG_EXTERNAL_RERANKER_API_KEY"] == services["gateway"]["environment"]["GATEWAY_API_KEY"]


def test_the_example_file_names_the_valkey_that_it_starts(tmp_path):
    (tmp_path / "env").write_text(
        re.sub("#(?=COMPOSE_PROFILES|RESPONSE_STORE)", "", (DOCKER / ".env.example").read_text())
    )
    services = compose(tmp_path / "env")
    assert urlsplit(services["gateway"]["environment"]["GATEWAY_RESPONSE_STORE_URL"]).hostname in services
