"""CPU time and memory from a chat request's bytes to its plan, or to its refusal. `make scaling` runs it."""

import contextlib
import random
import time
import tracemalloc

import orjson

from gateway.apis.body import parse_body
from gateway.apis.chat.decode import decode_chat
from gateway.core.errors import GatewayError
from gateway.models.served import ServedModel
from gateway.planning.planner import make_plan
from gateway.settings import Settings
from tests.support import vocabulary
from tests.support.models import model_for

SETTINGS = Settings()
WORDS = ["the", "gateway", "renders", "a", "prompt", "and", "parses", "tokens,", "which", "come", "back.", "2048"]


def request(messages, tools=0, words=150):
    rng = random.Random(1)
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    return {
        "messages": [
            {"role": "user" if (messages - n) % 2 else "assistant", "content": " ".join(rng.choices(WORDS, k=words))}
            for n in range(messages)
        ],
        "tools": [{"type": "function", "function": {"name": f"f{n}", "parameters": schema}} for n in range(tools)],
    }


def measure(name, body, target):
    def run():
        began = time.process_time()
        with contextlib.suppress(GatewayError):
            make_plan(decode_chat(parse_body(data, SETTINGS.limits.nesting), SETTINGS).turn, target, SETTINGS)
        return time.process_time() - began

    data = body if isinstance(body, bytes) else orjson.dumps(body)
    seconds = min(run() for _ in range(3))
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"| {name} | {len(data) / 1000:,.0f} | {seconds * 1000:,.1f} | {peak / 1e6:,.1f} |")


def main():
    model = model_for(vocabulary.shipped_template("hyperclovax"))
    roomy, usual = (ServedModel("m", "m", model, length, ()) for length in (10**7, 32_768))
    print("| Request | Body, kB | CPU, ms | Python's heap, MB |\n|---|---|---|---|")
    for times in (1, 10, 100):
        measure(f"{20 * times} messages, {10 * times} tools", request(20 * times, 10 * times), roomy)
    measure("refused: 10,001 messages", request(10_001, words=1), usual)
    measure("refused: 129 levels", b'{"a":%b}' % (b"[" * 128 + b"]" * 128), usual)
    measure("refused: 5 million words for a context of 32,768", request(1, words=5_000_000), usual)


if __name__ == "__main__":
    main()
