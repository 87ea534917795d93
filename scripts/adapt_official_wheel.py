"""Run in an environment that holds only vLLM's official wheel: prints what it needs when a script is its model."""

import re
import sysconfig
from importlib import metadata
from pathlib import Path

# The wheel lists what all platforms need, and then, from numba on, what a GPU needs.
FIRST_FOR_A_GPU = re.compile(r"numba\b")

for line in metadata.requires("vllm") or []:
    if FIRST_FOR_A_GPU.match(line):
        break
    print(line)

# The plugin itself is tests/support/scripted_vllm, which is put on PYTHONPATH.
plugin = Path(sysconfig.get_path("purelib"), "scripted_vllm-0.dist-info")
plugin.mkdir(exist_ok=True)
(plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: scripted-vllm\nVersion: 0\n")
(plugin / "entry_points.txt").write_text("[vllm.platform_plugins]\nscripted = scripted_vllm:platform\n")
