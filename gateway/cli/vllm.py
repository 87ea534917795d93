"""The vLLM that a command talks to: one that is running already, or one started for it."""

import logging
import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from gateway.core.errors import SetupError
from gateway.launcher.launch import Launch, plan_launch
from gateway.launcher.output import Output, QuietOutput
from gateway.launcher.supervisor import Supervisor
from gateway.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def running_vllm(
    settings: Settings, model: str | None, vllm_args: Sequence[str], *, wait: bool = True
) -> Iterator[Settings]:
    """Settings whose upstreams can be used within the block. With `wait`, a started vLLM has loaded by then."""
    with running_launch(settings, model, vllm_args, wait=wait) as launch:
        yield launch.settings if launch else settings


@contextmanager
def running_launch(
    settings: Settings, model: str | None, vllm_args: Sequence[str], *, wait: bool
) -> Iterator[Launch | None]:
    """The vLLM that was started, if one had to be.

    When a started vLLM cannot be kept running, this process gets a SIGTERM and the block ends in a SetupError.
    """
    if not model and settings.upstreams:
        yield None
        return
    launch = launch_for(settings, model, vllm_args)
    if not launch.executable:
        raise SetupError(
            "there is no `vllm` on PATH or beside the gateway. Install it with `pip install vllm`, "
            "or name a running one with --upstream URL."
        )
    key = launch.settings.upstreams[0].api_key
    shown = [word.replace(key, "***") if key else word for word in launch.arguments]
    log.info("starting %s", shlex.join([launch.executable, *shown]))
    output = QuietOutput() if sys.stderr.isatty() and not settings.show_vllm_output else Output()
    if output.path:
        log.info("vLLM's output goes to %s. --show-vllm-output shows all of it here.", output.path)
    supervisor = Supervisor(launch, output, lambda: os.kill(os.getpid(), signal.SIGTERM), quiet_once_loaded=wait)
    try:
        with _unwinding_on_sigterm(), closing(output), supervisor:
            if wait:
                supervisor.settled.wait()
            if not supervisor.failure:
                yield launch
    finally:
        if supervisor.failure:
            raise SetupError(supervisor.failure) from None


def launch_for(settings: Settings, model: str | None, vllm_args: Sequence[str]) -> Launch:
    if not model:
        raise SetupError("name a MODEL to start vLLM for, or a running vLLM with --upstream URL")
    if settings.upstreams:
        raise SetupError(f"give either a model to start ({model}) or a running vLLM (--upstream), not both")
    return plan_launch(settings, model, vllm_args)


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
