"""Official vLLM with a script in place of a model: no GPU, no kernels and no weights.

The front end, the scheduler with its prefix cache, and the grammar engine are vLLM's own. This package runs in vLLM's
environment, where `scripts/with-vllm` registers it as a platform plugin.
"""


def platform():
    return "scripted_vllm.platform.ScriptedPlatform"
