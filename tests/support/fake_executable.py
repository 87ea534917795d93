"""A fake `vllm` command, for all that starts and supervises vLLM. It serves as FakeVllm does.

    vllm = FakeExecutable(tmp_path)
    gateway_process(hyperclovax_folder, env=vllm.environment)

Like the real one it has an engine process, which ignores SIGTERM and does not notice being orphaned.
After a SIGUSR1 it lives on without serving.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


class FakeExecutable:
    def __init__(self, folder, *, reasoning_parsers=(), tool_parsers=(), **behaviour):
        self.folder = folder / "fake-vllm"
        for name, parsers in [("", ()), ("reasoning", reasoning_parsers), ("tool_parsers", tool_parsers)]:
            package = self.folder / "site" / "vllm" / name
            package.mkdir(parents=True)
            (package / "__init__.py").write_text(
                "TABLE = {\n" + "".join(f'    "{parser}": ("a", "B"),\n' for parser in parsers) + "}\n"
            )
        command = self.folder / "vllm"
        command.write_text(f"#!{sys.executable}\nfrom tests.support.fake_executable import main\nmain()\n")
        command.chmod(0o755)
        self.environment = {
            "PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{self.folder / 'site'}{os.pathsep}{ROOT}",
            "GATEWAY_VLLM_ARGS": "",
        }
        self.behave(**behaviour)

    def behave(self, *, fail=None, held=False, script="Hi.<|endoftext|>", seconds_per_chunk=0):
        """For the next start. With `fail` it prints that and exits. While `held`, it keeps loading."""
        draft = self.folder / "draft"
        draft.write_text(json.dumps({"fail": fail, "held": held, "script": script, "pause": seconds_per_chunk}))
        draft.rename(self.folder / "behaviour.json")

    @property
    def starts(self):
        """Of each start so far: `arguments`, `environment`, `pid`, `engine_pid` and `time`."""
        file = self.folder / "starts.jsonl"
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def main():
    folder, arguments = Path(sys.argv[0]).parent, sys.argv[1:]
    engine = subprocess.Popen(["/bin/sh", "-c", "trap '' TERM; exec sleep 600"])
    start = {"arguments": arguments, "environment": dict(os.environ), "pid": os.getpid(), "engine_pid": engine.pid}
    with (folder / "starts.jsonl").open("a") as file:
        file.write(json.dumps(start | {"time": time.time()}) + "\n")
    signal.signal(signal.SIGTERM, lambda *_: (engine.kill(), engine.wait(), os._exit(0)))
    print("Loading weights")
    while (behaviour := json.loads((folder / "behaviour.json").read_text()))["held"]:
        time.sleep(0.02)
    if behaviour["fail"]:
        engine.kill()
        engine.wait()
        sys.exit(behaviour["fail"])
    asyncio.run(_serve(arguments, behaviour))


async def _serve(arguments, behaviour):
    from tests.support.fake_vllm import FakeVllm

    def value(flag, default=None):
        return arguments[arguments.index(flag) + 1] if flag in arguments else default

    fake = FakeVllm(arguments[1], value("--served-model-name", arguments[1]), int(value("--max-model-len", 8192)))
    fake.port, fake.script, fake.seconds_per_chunk = int(value("--port")), behaviour["script"], behaviour["pause"]
    await fake.start()
    deaf = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, deaf.set)
    await deaf.wait()
    await fake.stop()
    await asyncio.Event().wait()
