"""Keeping one `vllm serve` running."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable
from time import monotonic

import httpx

from gateway.launcher.launch import Launch
from gateway.launcher.output import EXCEPTION, Output
from gateway.launcher.process import ProcessGroup
from gateway.vllm.server import HEALTH_PATH

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30
_STEADY_SECONDS = 60  # a run this long ends the back-off
_MOST_FAILED_RESTARTS = 3
_MOST_FAILED_CHECKS = 6
_CHECK_PATIENCE = 20
_PROGRESS_SECONDS = 15
_STOP_GRACE = 10
_LAST_LINES = 30


class Supervisor:
    """Works in a thread. `on_failure` is called there, once, when vLLM cannot be started."""

    def __init__(
        self, launch: Launch, output: Output, on_failure: Callable[[], None], *, quiet_once_loaded: bool = False
    ) -> None:
        assert launch.executable
        self.failure: str | None = None
        self.settled = threading.Event()  # vLLM has loaded, or never will
        self._command = [launch.executable, *launch.arguments]
        self._launch = launch
        self._output = output
        self._on_failure = on_failure
        self._quiet_once_loaded = quiet_once_loaded
        self._http = httpx.Client(
            base_url=f"http://127.0.0.1:{launch.port}",
            timeout=_CHECK_PATIENCE,
            limits=httpx.Limits(max_keepalive_connections=0),  # an old connection may outlive vLLM's listening
            trust_env=False,
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            self.failure = self._keep_running()
        except OSError as error:
            self.failure = f"cannot run {self._command[0]}: {error}"
        if self.failure and not self._stopping.is_set():
            self._on_failure()
        self.settled.set()

    def _keep_running(self) -> str | None:
        pause, failed_restarts = _FIRST_PAUSE, 0
        while True:
            group = ProcessGroup(self._command, self._launch.environment, self._output)
            try:
                loaded = self._wait_until_loaded(group)
                since = monotonic()
                if loaded:
                    self._watch(group)
                ending = _ending(group.leader.poll())
            finally:
                group.end(_STOP_GRACE if self._stopping.is_set() else 0)
            if self._stopping.is_set():
                return None
            failed_restarts = 0 if loaded else failed_restarts + 1
            if not self.settled.is_set() or failed_restarts >= _MOST_FAILED_RESTARTS:
                return f"vLLM could not start: it {ending}. Its last lines:\n{_last_lines(group)}{self._pointer()}"
            if monotonic() - since > _STEADY_SECONDS:
                pause = _FIRST_PAUSE
            unseen = "" if group.echo else f". Its last lines:\n{_last_lines(group)}"
            log.error("vLLM %s; restarting it in %g s%s%s", ending, pause, unseen, self._pointer())
            if self._stopping.wait(pause):
                return None
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _pointer(self) -> str:
        return f"\nAll of its output is in {self._output.path}" if self._output.path else ""

    def _wait_until_loaded(self, group: ProcessGroup) -> bool:
        began = reported = monotonic()
        while group.leader.poll() is None and not self._stopping.wait(0.1):
            if self._is_healthy():
                log.info("vLLM has loaded, after %.0f s", monotonic() - began)
                group.echo = not self._quiet_once_loaded
                self.settled.set()
                return True
            if monotonic() - reported >= _PROGRESS_SECONDS:
                reported = monotonic()
                log.info("vLLM is still loading (%.0f s)", reported - began)
        return False

    def _watch(self, group: ProcessGroup) -> None:
        """Returns when vLLM has ended, or lives on without serving, as it does after a SIGTERM."""
        failed_checks, checked = 0, monotonic()
        while group.leader.poll() is None and failed_checks < _MOST_FAILED_CHECKS and not self._stopping.wait(0.1):
            if monotonic() - checked >= self._launch.settings.timeouts.health_check:
                failed_checks = 0 if self._is_healthy() else failed_checks + 1
                checked = monotonic()

    def _is_healthy(self) -> bool:
        """Asks in a thread of its own, so that a hung vLLM does not hold up a stop."""
        healthy = threading.Event()

        def ask() -> None:
            with contextlib.suppress(httpx.HTTPError):
                if self._http.get(HEALTH_PATH).status_code == 200:
                    healthy.set()

        asking = threading.Thread(target=ask, daemon=True)
        asking.start()
        while asking.is_alive() and not self._stopping.is_set():
            asking.join(0.1)
        return healthy.is_set()


def _ending(status: int | None) -> str:
    if status is None:
        return "stopped answering"
    return (
        f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    )


def _last_lines(group: ProcessGroup) -> str:
    """The engine's own error often stands far above the API process's long traceback."""
    lines = list(group.lines)
    causes = [line for line in lines[:-_LAST_LINES] if EXCEPTION.search(line)][-3:]
    return "\n".join(f"  {line}" for line in [*causes, *(["..."] if causes else []), *lines[-_LAST_LINES:]])
