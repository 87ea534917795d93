"""Every query of the dashboard and the alerts, run by a real Prometheus that scrapes the gateway."""

import asyncio
import contextlib
import json
import math
import re

import httpx
import yaml
from aiohttp import web

from tests.deploy.tools import CHART, DOCKER, EVERYTHING, render, tool
from tests.support import vocabulary
from tests.support.fake_vllm import chunk, event, open_stream
from tests.support.processes import GATEWAY, free_port, running
from tests.support.serving import HELLO, Gateway, script, until
from tests.telemetry.scraping import METRICS_KEY

DASHBOARD = json.loads((CHART / "monitoring" / "dashboard.json").read_text())
ALERTS = yaml.safe_load((CHART / "monitoring" / "alerts.yaml").read_text())
RULES = {rule["alert"]: rule for group in ALERTS["groups"] for rule in group["rules"]}
COMPOSE_JOB, CHART_JOB = "vllm-gateway", "llm-vllm-gateway"
VARIABLES = {"$namespace": ".*", "$job": ".*", "$model": ".*", "$__rate_interval": "10m", "$__range": "1h"}
END = "<|im_end|><|endofturn|>"
TOOLS = [{"type": "function", "function": {"name": "clock"}}]


def prometheus_command(folder, port, gateway_url):
    """Compose's config, quickened, with a second job that is labelled as the chart's ServiceMonitor labels it."""
    config = yaml.safe_load((DOCKER / "monitoring" / "prometheus.yaml").read_text())
    targets = [gateway_url.removeprefix("http://")]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    del config["scrape_configs"][1:]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = targets
    chart_targets = {"targets": targets, "labels": {"namespace": "serving"}}
    key_file = folder / config["scrape_configs"][0]["authorization"]["credentials_file"]
    key_file.parent.mkdir(exist_ok=True)
    key_file.write_text(METRICS_KEY)
    config["scrape_configs"].append(
        config["scrape_configs"][0] | {"job_name": CHART_JOB, "static_configs": [chart_targets]}
    )
    config["rule_files"].append("chart.yaml")
    chart_rules = render(EVERYTHING)["PrometheusRule", CHART_JOB]["spec"]
    for name, content in [("prometheus.yaml", config), ("alerts.yaml", ALERTS), ("chart.yaml", chart_rules)]:
        (folder / name).write_text(yaml.safe_dump(content))
    files = [f"--config.file={folder / 'prometheus.yaml'}", f"--storage.tsdb.path={folder / 'data'}"]
    return [tool("prometheus"), f"--web.listen-address=127.0.0.1:{port}", *files]


class Prometheus:
    def __init__(self, http):
        self._http = http

    async def get(self, path, **parameters):
        response = await self._http.get(f"/api/v1/{path}", params=parameters)
        assert response.is_success, response.text
        return response.json()["data"]

    async def values(self, query):
        for name, value in VARIABLES.items():
            query = query.replace(name, value)
        numbers = [float(series["value"][1]) for series in (await self.get("query", query=query))["result"]]
        return [number for number in numbers if not math.isnan(number)]

    async def comes_to_have_data(self, query, may_be_zero):
        for _ in range(50):
            values = await self.values(query)
            if any(values) or (values and may_be_zero):
                return True
            await asyncio.sleep(0.2)
        return False

    async def alerts(self):
        """How often each alert is pending or firing. Their texts must be filled in."""
        active = (await self.get("alerts"))["alerts"]
        assert not any(re.search("<error|<no value>|{{", alert["annotations"]["summary"]) for alert in active), active
        names = [alert["labels"]["alertname"] for alert in active]
        return {name: names.count(name) for name in names}

    async def until_alerts(self, names):
        """Each is raised twice: by compose's rule and by the chart's."""
        for _ in range(300):
            if (active := await self.alerts()) == dict.fromkeys(names, 2):
                return
            await asyncio.sleep(0.2)
        assert active == dict.fromkeys(names, 2)

    async def until_scraped(self, requests):
        async with asyncio.timeout(60):
            while await self.values("sum by (job) (gateway_requests_total)") != [requests] * 2:
                await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def serving(config_file):
    """A process, so that it reloads. Its request log goes to a full disk."""
    port = free_port()
    command = ["sh", "-c", 'exec "$@" >/dev/full', "sh", *GATEWAY, "serve", "--config", config_file, "--port", port]
    with running(command, port, env={"GATEWAY_METRICS_KEY": METRICS_KEY}) as process:
        await asyncio.to_thread(process.wait_for, "/ready")
        headers = {"x-api-key": "the-key"}
        async with httpx.AsyncClient(base_url=process.url, headers=headers, timeout=60, trust_env=False) as http:
            yield Gateway(process.url, None, http)


async def be_refused_then_leave(gateway, fake):
    """One client takes the only slot, so that another is refused, and leaves before the end."""
    fake.seconds_per_chunk = 60
    body = {"messages": HELLO, "stream": True} | script(f"\nA long answer.{END}")
    async with gateway.http.stream("POST", "/v1/chat/completions", json=body):
        assert (await gateway.chat()).status_code == 429
    await until(lambda: not fake.running)
    fake.seconds_per_chunk = 0


async def fail_in_every_way(gateway, fake):
    async def crash(request, body):
        request.transport.abort()
        return web.Response()

    async def break_off(request, body):
        fake.handlers["/v1/completions"] = fake.complete
        response = await open_stream(request)
        await response.write(event(chunk(vocabulary.encode("\nAll is"))))
        return response

    fake.handlers["/v1/completions"] = break_off
    await gateway.chat(f"\nAll is well.{END}")
    await gateway.chat("\nI will say this again and again. ", max_tokens=4000)
    await gateway.chat(f"\n{END}")
    await gateway.chat(f' -> tool/function_call\n[{{"name": "no_such_tool", "arguments": {{}}}}]{END}', tools=TOOLS)
    await gateway.chat(f' -> tool/function_call\n[{{"name": "clock", "arguments": {{"a": 1,}}}}]{END}', tools=TOOLS)
    for _ in range(6):
        await gateway.chat(f"/think\nOne two three four five six{END}", thinking_token_budget=2, max_tokens=12)
    for _ in range(8):
        await be_refused_then_leave(gateway, fake)
    fake.handlers["/v1/completions"] = crash
    for _ in range(3):
        await gateway.chat()
    fake.handlers["/v1/completions"] = fake.complete


def test_the_silent_failures_come_first_and_the_chart_ships_the_same_dashboard():
    assert DASHBOARD["panels"][0]["title"] == "Silent failures"
    assert ALERTS["groups"][0]["name"].endswith("silent-failures")
    (shipped,) = render(EVERYTHING)["ConfigMap", f"{CHART_JOB}-dashboard"]["data"].values()
    assert json.loads(shipped) == DASHBOARD


async def test_every_panel_has_data_and_every_alert_sees_its_failure(fake, tmp_path):
    port = free_port()
    async with contextlib.AsyncExitStack() as stack, contextlib.AsyncExitStack() as gateway_life:
        config = tmp_path / "gateway.yaml"
        config.write_text(
            yaml.safe_dump({"upstreams": fake.url, "api_keys": {"ann": "the-key"}, "limits": {"in_flight": 1}})
        )
        gateway = await gateway_life.enter_async_context(serving(config))
        server = stack.enter_context(running(prometheus_command(tmp_path, port, gateway.url), port))
        await asyncio.to_thread(server.wait_for, "/-/ready")
        http = httpx.AsyncClient(base_url=server.url, timeout=60, trust_env=False)
        prometheus = Prometheus(await stack.enter_async_context(http))

        # A counter must be scraped at 0 for its rise to show, and those of refusals begin with the first one.
        assert (await gateway.chat(model="no-such-model")).status_code == 404
        for total in (11, 21):
            for _ in range(10):
                await gateway.chat(f"/think\nEasy.<|im_end|>\n<|im_start|>assistant\nAll is well.{END}")
            await prometheus.until_scraped(total)
        await prometheus.until_alerts([])

        for _ in range(8):
            await fail_in_every_way(gateway, fake)
        await fake.stop()
        config.write_text("no_such_key: 1")
        raised = RULES.keys() - {"GatewayDown", "GatewaySlowFirstToken"}
        await prometheus.until_alerts(raised)
        # No test waits 20 s for a token, so this one's query runs without its threshold.
        assert await prometheus.values(RULES["GatewaySlowFirstToken"]["expr"].rpartition(">")[0])

        for panel in DASHBOARD["panels"]:
            for target in panel.get("targets", ()):
                may_be_zero = panel["title"] in ("In flight", "Health")
                assert await prometheus.comes_to_have_data(target["expr"], may_be_zero), panel["title"]
        for variable in DASHBOARD["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert await prometheus.values(f"count by ({label}) ({series}) unless on ({label}) vector(0)")

        await gateway_life.aclose()
        await prometheus.until_alerts(raised - {"GatewayUpstreamDown", "GatewayConfigRefused"} | {"GatewayDown"})
