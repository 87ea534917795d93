"""One run of a command, in a process group that cannot outlive this process."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence

from gateway.launcher.output import Output

# Waits on a pipe that only the gateway holds, and so wakes however the gateway ends.
_WATCHDOG = """
trap '' HUP INT TERM
read -r group || exit
read -r _
for _ in 1 2; do kill -s TERM -- "-$group" || exit; sleep 1; done
kill -s KILL -- "-$group"
"""
_LINES_KEPT = 200


class ProcessGroup:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], output: Output) -> None:
        self._output = output
        self.lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._watchdog.stdin
        try:
            self.leader = subprocess.Popen(
                command,
                env={**environment, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        except OSError:
            self._watchdog.communicate()
            raise
        self._watchdog.stdin.write(b"%d\n" % self.leader.pid)
        self.echo = True
        self._reader = threading.Thread(target=self._relay_output, daemon=True)
        self._reader.start()

    def end(self, grace: float) -> None:
        """Ask the leader to stop. Kill what is left after that, since vLLM's engine ignores being orphaned."""
        self.leader.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.leader.wait(grace)
        self._signal(signal.SIGTERM)
        self._wait_until_empty(1)
        self._signal(signal.SIGKILL)
        self.leader.wait()
        self._wait_until_empty(2)
        self._watchdog.kill()
        self._watchdog.communicate()
        self._reader.join(1)

    def _signal(self, number: int) -> bool:
        try:
            os.killpg(self.leader.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _wait_until_empty(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._signal(0) and time.monotonic() < deadline:
            if self.leader.poll() is not None:
                # As a container's first process, the gateway inherits the orphans and must collect them.
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(-self.leader.pid, os.WNOHANG)
            time.sleep(0.02)

    def _relay_output(self) -> None:
        assert self.leader.stdout
        with self.leader.stdout as output:
            for line in output:  # a progress bar's carriage return ends a line too
                if line := line.rstrip():
                    self.lines.append(line)
                    self._output.write(line, echo=self.echo)
