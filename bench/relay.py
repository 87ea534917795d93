"""The gateway beside other proxies. All run at once and take short turns, since a machine's speed drifts."""

import contextlib
import statistics
from collections import defaultdict

from bench.load import client_of, cpu_microseconds, repeated
from bench.proxies import BARE_RELAY, PEERS, Proxy, fake_upstream, started
from bench.sections import PACE, Figures
from tests.support.vocabulary import SMOLLM2

_TURNS_A_ROUND = 7
_REQUESTS, _AT_ONCE = 1000, 16
_STREAMS, _TOKENS = 64, 150
_PER_REQUEST, _PER_TOKEN = "µs per request", "µs per token"


async def relay(rounds: int) -> Figures:
    """CPU per streamed token and per short request, beside a bare relay and the peers."""
    turns: dict[str, list[Figures]] = defaultdict(list)
    figures: Figures = {}
    with fake_upstream(SMOLLM2) as upstream, contextlib.ExitStack() as stack:
        proxies = {name: stack.enter_context(started(name, upstream)) for name in [BARE_RELAY, "gateway", *PEERS]}
        for name, proxy in proxies.items():
            await _turn(name, proxy)  # to warm up
        for turn in range(rounds * _TURNS_A_ROUND):
            for name in reversed(proxies) if turn % 2 else proxies:
                turns[name].append(await _turn(name, proxies[name]))
        for name, proxy in proxies.items():
            for measure in (_PER_REQUEST, _PER_TOKEN):
                figures[f"{name}: {measure}"] = statistics.median(turn[measure] for turn in turns[name])
            figures[f"{name}: resident MB"] = proxy.resident_mb()
            figures[f"{name}: seconds to first answer"] = proxy.ready_seconds
    for measure in (_PER_REQUEST, _PER_TOKEN):
        pairs = zip(turns["gateway"], turns[BARE_RELAY], strict=True)
        quartiles = statistics.quantiles(ours[measure] / theirs[measure] for ours, theirs in pairs)
        for label, ratio in zip(["lower quartile", "median", "upper quartile"], quartiles, strict=True):
            figures[f"gateway / {BARE_RELAY}, {measure}, {label}"] = ratio
    return figures


async def _turn(name: str, proxy: Proxy) -> Figures:
    requests = _REQUESTS // 10 if name == "LiteLLM" else _REQUESTS  # it takes twenty times as long
    async with client_of(proxy.url) as client:
        await repeated(lambda _: client.ask(8), 2 * _AT_ONCE, _AT_ONCE)  # idle connections have closed meanwhile
        asking = repeated(lambda _: client.ask(8), requests, _AT_ONCE)
        return {
            _PER_REQUEST: await cpu_microseconds(proxy, asking, requests),
            _PER_TOKEN: await cpu_microseconds(proxy, client.streams(_STREAMS, _TOKENS, PACE), _STREAMS * _TOKENS),
        }
