"""vLLM's entry point under compose, which would strip the quotes from JSON if it split VLLM_ARGS itself."""

import os
import sys

from words import split_arguments

try:
    more = split_arguments(os.environ.pop("MORE_ARGUMENTS", ""))
except ValueError as error:
    sys.exit(f"VLLM_ARGS: {error}")
os.execvp("vllm", ["vllm", "serve", *sys.argv[1:], *more])
