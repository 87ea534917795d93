"""Servers that tests start as processes, on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

GATEWAY = [sys.executable, "-m", "gateway"]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


_CLIENT = httpx.Client(trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def answers(url):
    try:
        return _CLIENT.get(url).is_success
    except httpx.TransportError:
        return False


@dataclass
class Process:
    url: str
    process: subprocess.Popen
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for(self, path, seconds=60):
        def is_up():
            assert self.process.poll() is None, f"it ended with {self.process.returncode}:\n{self.log[-4000:]}"
            time.sleep(0.1)
            return answers(self.url + path)

        wait_until(is_up, self.url + path, seconds)


@contextlib.contextmanager
def running(command, port, *, env=None, cwd=None):
    """The command in a process group of its own, which is gone afterwards."""
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=log,
            stderr=subprocess.STDOUT,
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,
        )
        try:
            yield Process(f"http://127.0.0.1:{port}", process, Path(log.name))
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextlib.contextmanager
def gateway_process(*arguments, wait_for="/ready", env=None, seconds=60):
    """`gateway serve` with these arguments."""
    port = free_port()
    with running([*GATEWAY, "serve", "--port", port, *arguments], port, env=env) as gateway:
        if wait_for:
            gateway.wait_for(wait_for, seconds)
        yield gateway
