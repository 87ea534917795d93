"""usage: choose_dtype.py MODEL. Prints the --dtype for it on the CPU build of vLLM.

Many CPUs emulate 16-bit arithmetic, so float32 is faster there. It also doubles the memory that the weights take.
"""

import os
import sys
from pathlib import Path

from huggingface_hub import constants, list_repo_tree, snapshot_download

GIB = 1024**3
NATIVE_BFLOAT16 = {"avx512_bf16", "amx_bf16", "bf16"}


def choose_dtype(weight_bytes, cpu_features, memory_bytes):
    """`auto` is the checkpoint's own 16-bit format."""
    is_small = 0 < 2 * weight_bytes <= min(8 * GIB, memory_bytes / 4)
    return "float32" if is_small and not NATIVE_BFLOAT16 & cpu_features else "auto"


def weight_bytes(model):
    """0 when it cannot be found out. vLLM will then say what is wrong with the name."""
    try:
        if Path(model).is_dir():
            sizes = sizes_in(model)
        elif constants.HF_HUB_OFFLINE:
            sizes = sizes_in(snapshot_download(model, allow_patterns=["config.json"]))
        else:
            sizes = {entry.path: getattr(entry, "size", 0) for entry in list_repo_tree(model)}
    except Exception:  # the hub client raises its HTTP library's errors too
        return 0
    safetensors, pickles = (
        sum(size for name, size in sizes.items() if name.endswith(suffix)) for suffix in (".safetensors", ".bin")
    )
    return safetensors or pickles


def sizes_in(folder):
    return {file.name: file.stat().st_size for file in Path(folder).iterdir()}


if __name__ == "__main__":
    cpuinfo = Path("/proc/cpuinfo")
    features = set(cpuinfo.read_text().split()) if cpuinfo.exists() else set()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    print(choose_dtype(weight_bytes(sys.argv[1]), features, memory))
