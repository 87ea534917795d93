"""Which token a scripted model writes next. The stand-in on real vLLM and the fake server both go by it."""

_LEAST_OVERLAP = 3


def next_token(script, prompt, written):
    """A prompt that ends with the script's beginning is carried on. At its end the script starts over."""
    longest = min(len(script), len(prompt))
    overlaps = (n for n in range(longest, _LEAST_OVERLAP - 1, -1) if script[n - 1] == prompt[-1])
    done = next((n for n in overlaps if list(prompt[-n:]) == script[:n]), 0)
    return script[(done + written) % len(script)]


def script_by_rule(rules, prompt_text):
    """For clients that cannot send vllm_xargs: the script of the fitting rule with the most conditions."""
    fitting = [rule for rule in rules if all(text in prompt_text for text in rule["prompt_has"])]
    return max(fitting, key=lambda rule: len(rule["prompt_has"]))["script"] if fitting else []
