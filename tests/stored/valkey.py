import contextlib
import os
import subprocess

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.processes import free_port, wait_until

PASSWORD = "marmot"


class Valkey:
    """A real server on loopback. After `stop`, it comes back empty on the same port."""

    def __init__(self, folder):
        self._folder = folder
        self._port = free_port()
        self.url = f"valkey://:{PASSWORD}@127.0.0.1:{self._port}/0"
        self.client = redis.Redis("127.0.0.1", self._port, password=PASSWORD, retry=Retry(NoBackoff(), 1))
        self.process = None

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", "", "--requirepass", PASSWORD]
        command = [os.environ["VALKEY_SERVER"], *options]
        self.process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Valkey")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()
