"""Servers that tests start as processes, on loopback."""

import contextlib
import functools
import itertools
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
# Below the ports that the kernel hands out, any of which another test could get before its server listens.
_PORT_BLOCKS = range(11_000, 29_000, 500)


@functools.cache
def _own_ports():
    """A block of this process's own, and the UDP socket on its first port that keeps other processes out of it."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    for first in _PORT_BLOCKS:
        with contextlib.suppress(OSError):
            claim.bind(("127.0.0.1", first))
            return itertools.cycle(range(first, first + _PORT_BLOCKS.step)), claim
    raise OSError("other test runs hold all blocks of ports")


def free_port():
    """It stays free until its server listens, and while that is stopped."""
    ports, _ = _own_ports()
    for port in itertools.islice(ports, _PORT_BLOCKS.step):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port of this process's block is free")


def wait_until(condition, what, seconds=90):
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

    def wait_for(self, path, seconds=120):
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
def gateway_process(*arguments, wait_for="/ready", env=None, seconds=120):
    """`gateway serve` with these arguments."""
    port = free_port()
    with running([*GATEWAY, "serve", "--port", port, *arguments], port, env=env) as gateway:
        if wait_for:
            gateway.wait_for(wait_for, seconds)
        yield gateway
