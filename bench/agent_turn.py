"""What one more turn of a long agent conversation costs, beside real vLLM's own front end."""

import contextlib
import itertools
import statistics
import time
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlsplit

import orjson
import psutil

from bench import agent_history
from bench.agent_history import Json
from bench.load import client_of, cpu_microseconds
from bench.proxies import Proxy, fake_upstream, started
from bench.sections import Figures
from bench.upstream import MODEL
from tests.support.real_vllm import STANDIN, standin_folder, standin_server
from tests.support.serving import script

_ROUNDS = 200
_TURNS_A_ROUND = 5
_APIS = {
    "chat": ("/v1/chat/completions", agent_history.chat, "max_tokens"),
    "responses": ("/v1/responses", agent_history.responses, "max_output_tokens"),
    "messages": ("/v1/messages", agent_history.messages, "max_tokens"),
}


async def agent_turn(rounds: int, template: str | None = None) -> Figures:
    """CPU for an agent's next step after 200 rounds, and the time to the first token of a warm prompt on real vLLM."""
    turns = rounds * _TURNS_A_ROUND
    with standin_server(template=template) as url:
        return await _cpu(url, standin_folder(template), turns) | await _first_token(url, turns)


async def _cpu(url: str, checkpoint: Path, turns: int) -> Figures:
    """Each API has a gateway of its own, so that none finds another's work done."""
    front_end, samples = _listening_at(url), defaultdict(list)
    with fake_upstream(checkpoint) as upstream, contextlib.ExitStack() as stack:
        gateways = {api: stack.enter_context(started("gateway", upstream)) for api in _APIS}
        for length in range(_ROUNDS - turns // 2 - 1, _ROUNDS + turns - turns // 2):
            for api, (path, history, limit) in _APIS.items():
                body = history(length) | {"model": MODEL, "stream": True, limit: 2}
                samples[api].append(await _cpu_ms(gateways[api], path, body))
            samples["vLLM"].append(await _cpu_ms(front_end, "/tokenize", agent_history.chat(length)))
    medians = {name: statistics.median(values[1:]) for name, values in samples.items()}
    return {
        "tokens after 200 rounds": (await _tokenized(url, _ROUNDS))["count"],
        **{f"ms of CPU a turn, {name}": value for name, value in medians.items()},
        **{f"vLLM / gateway, {api}": medians["vLLM"] / medians[api] for api in _APIS},
        **{f"ms of CPU with nothing to reuse, {api}": samples[api][0] for api in _APIS},
    }


async def _cpu_ms(server: Proxy, path: str, body: Json) -> float:
    async with client_of(server.url) as client:
        return await cpu_microseconds(server, client.post(body, path), 1000)


class _FrontEnd(Proxy):
    def _processes(self) -> list[psutil.Process]:
        """Without the engine, which is its child."""
        return [psutil.Process(self.pid)]


def _listening_at(url: str) -> Proxy:
    """Among this process's own children, since a forked engine holds the socket too."""
    port = urlsplit(url).port
    for child in psutil.Process().children():
        if any(each.status == psutil.CONN_LISTEN and each.laddr.port == port for each in child.net_connections()):
            return _FrontEnd(url, child.pid, 0)
    raise SystemExit(f"The benchmark did not start the vLLM at {url}, so it cannot measure its CPU time.")


async def _tokenized(url: str, length: int) -> Json:
    async with client_of(url) as client:
        return dict(orjson.loads(await client.post(agent_history.chat(length), "/tokenize")))


async def _first_token(url: str, turns: int) -> Figures:
    """With a reply of one token. Each turn ends the last result in new words, so all but the end is cached."""
    whole = await _tokenized(url, _ROUNDS)
    length = _ROUNDS * whole["max_model_len"] // whole["count"]
    while (tokens := (await _tokenized(url, length))["count"]) > whole["max_model_len"] - 100:
        length -= 1
    samples, numbers = defaultdict(list), itertools.count()
    with started("gateway", url, model=STANDIN) as gateway:
        # Without a tool parser, vLLM takes tools only with this choice. It still renders them.
        ways = {"direct": (url, "none"), "gateway": (gateway.url, "auto")}
        for turn in range(turns + 1):
            for name in reversed(ways) if turn % 2 else ways:
                address, tool_choice = ways[name]
                body = agent_history.chat(length) | script("\nDone.")
                body |= {"model": STANDIN, "stream": True, "max_tokens": 1, "tool_choice": tool_choice}
                body["messages"][-1]["content"] += f"\n(read {next(numbers)})"
                async with client_of(address) as client:
                    began = time.perf_counter()
                    assert b'"finish_reason":"length"' in await client.post(body)
                    samples[name].append((time.perf_counter() - began) * 1000)
    direct, through = (statistics.median(samples[name][1:]) for name in ways)
    return {
        "tokens of the warm prompt": tokens,
        "ms to the first token, direct": direct,
        "ms to the first token, gateway": through,
        "first token, gateway / direct": through / direct,
    }
