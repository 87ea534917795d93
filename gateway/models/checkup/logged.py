"""The findings in a server's log."""

import asyncio
import logging
from weakref import WeakSet

from gateway.core.errors import SetupError
from gateway.models.checkup.examine import examine
from gateway.models.checkup.findings import Finding
from gateway.models.model import LoadedModel
from gateway.settings import ModelSettings
from gateway.terminal import visible

findings_log = logging.getLogger("gateway.checkpoints")  # while it is off, nothing is examined


class LoggedFindings:
    """Each is logged once, whatever the number of replicas, restarts and reloads."""

    def __init__(self) -> None:
        self._examined: WeakSet[LoadedModel] = WeakSet()
        self._said: set[tuple[str, Finding]] = set()

    async def add(self, name: str, model: LoadedModel, settings: ModelSettings) -> None:
        if model.vocabulary and model not in self._examined and findings_log.isEnabledFor(logging.ERROR):
            self._examined.add(model)
            # The thread logs, so that nothing is lost if a reload cancels the caller.
            await asyncio.to_thread(self._examine, name, model, settings)

    def _examine(self, name: str, model: LoadedModel, settings: ModelSettings) -> None:
        try:
            # Another line says that vLLM renders it, and why.
            findings = examine(model, settings, vllm_renders=model.takes_chat_route)
        except Exception as error:  # odd files must not stop the checks of a replica that is serving
            is_unexpected = not isinstance(error, SetupError)
            findings_log.warning("the checkpoint of %s was not examined: %s", name, error, exc_info=is_unexpected)
            return
        for finding in findings:
            if (name, finding) not in self._said:
                self._said.add((name, finding))
                _log(name, finding)


def _log(name: str, finding: Finding) -> None:
    level = logging.ERROR if finding.harms_clients else logging.INFO
    effect = "The gateway makes up for it." if finding.made_up_for else f"Symptom: {finding.symptom}"
    text = visible(f"{finding.message} {effect} Fix: {finding.remedy}")
    findings_log.log(level, "%s has a %s in its checkpoint (%s). %s", name, finding.severity, finding.cause, text)
