"""Prints the loop guard's rates on the corpus, and its cost. Run it with `make loop-rates`."""

import itertools
import json
import time
from collections import defaultdict

from gateway.parsing.detokenize import Pieces
from gateway.parsing.loops import LoopGuard
from tests.guards import corpus
from tests.support import vocabulary

LONGEST_OUTPUT = 8000


def new_guard(in_call=False, prompt_ids=()):
    return LoopGuard(Pieces(vocabulary.tokenizer().token_bytes, {}), lambda: in_call, prompt_ids)


def caught_at(ids, in_call=False, prompt_ids=()):
    """After how many tokens the guard speaks up, or None."""
    guard = new_guard(in_call, prompt_ids)
    return next((n for n, token_id in enumerate(ids, 1) if guard.feed(token_id)), None)


def loop_caught_at(period, lead=(), in_call=False):
    """Counted from where the loop begins."""
    at = caught_at(itertools.chain(lead, itertools.islice(itertools.cycle(period), LONGEST_OUTPUT)), in_call)
    return at and at - len(lead)


def microseconds_per_token(ids):
    feed = new_guard().feed
    began = time.process_time()
    for token_id in ids:
        feed(token_id)
    return (time.process_time() - began) / len(ids) * 1e6


def main():
    delays, verdicts, tokens = defaultdict(list), defaultdict(list), defaultdict(list)
    for kind, period in corpus.loops():
        delays[kind] += [loop_caught_at(period, corpus.prose(lead, seed=99)) for lead in (0, 333, 3001)]
        escaped = vocabulary.encode(json.dumps(vocabulary.decode(period), ensure_ascii=False)[1:-1])
        delays[f"{kind}, in a call"].append(loop_caught_at(escaped, in_call=True))
    print("| Loops | Caught | Tokens until then |\n|---|---|---|")
    for kind, found in delays.items():
        caught = [at for at in found if at]
        print(f"| {kind} | {len(caught)} of {len(found)} | {min(caught):,} to {max(caught):,} |")

    prompts = {text: vocabulary.encode(prompt) for _, prompt, text in corpus.asked_to_loop()}
    asked = [(kind, text) for kind, _, text in corpus.asked_to_loop()]
    for kind, text in [*corpus.honest(), *corpus.real_code(), *asked]:
        ids = vocabulary.tokenizer().encode(text)
        tokens[kind] += ids
        verdicts[kind].append(caught_at(ids, prompt_ids=prompts.get(text, ())) is not None)
    for kind, text in [*corpus.honest(), *asked]:
        ids = vocabulary.tokenizer().encode(corpus.in_json(text))
        tokens[f"{kind}, in a call"] += ids
        verdicts[f"{kind}, in a call"].append(
            caught_at(ids, in_call=True, prompt_ids=prompts.get(text, ())) is not None
        )
    print("\n| Honest text | Cut | Tokens |\n|---|---|---|")
    for kind, cut in verdicts.items():
        print(f"| {kind} | {sum(cut)} of {len(cut)} | {len(tokens[kind]):,} |")

    print("\n| Text | µs a token |\n|---|---|")
    for kind, ids in tokens.items():
        print(f"| {kind} | {min(microseconds_per_token(ids[:200_000]) for _ in range(3)):.2f} |")


if __name__ == "__main__":
    main()
