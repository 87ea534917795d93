"""The pipeline as one request within a rollout sees it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from gateway.apis.agents import is_claude_code
from gateway.core.abandon import in_thread
from gateway.core.record import Record
from gateway.core.turn import Reporting, Turn
from gateway.generation.reply import Reply
from gateway.models.served import ServedModel
from gateway.pipeline import Pipeline
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.planner import settled
from gateway.rollouts.matching import digest
from gateway.rollouts.planning import TurnPlanner
from gateway.rollouts.recording import Drawn, RecordedReply, TracedRecordedReply, with_logprobs
from gateway.rollouts.replies import forms_of
from gateway.rollouts.sampling import as_sampled_in_rollout, sampling_in_force
from gateway.rollouts.stored import Place, Sampled, Step, StoredRollout
from gateway.upstream.affinity import Assignment
from gateway.upstream.failover import Failover


class RolloutPipeline(Pipeline):
    """Shares all with the server's own, and lasts for one request. So the APIs need not know of rollouts."""

    _planner: TurnPlanner
    _step: Step

    def __init__(
        self, shared: Pipeline, find: Callable[[Record], StoredRollout], headers: Mapping[bytes, bytes]
    ) -> None:
        vars(self).update(vars(shared))
        self._find = find
        self._headers = headers
        self._places: dict[str, Place] = {}

    async def run(self, turn: Turn, record: Record, on_plan: Callable[[Plan], object] = lambda _: None) -> Reply:
        await self._open(record, creates=True)
        forced, self._places = await self._rollout.head()
        self._asked = asked = turn.reporting
        self._needs_text = record.is_traced or asked.prompt_text
        turn = replace(as_sampled_in_rollout(turn, forced), reporting=with_logprobs(asked))
        return await super().run(turn, record, lambda plan: on_plan(_reporting(plan, asked)))

    async def count_prompt_tokens(self, turn: Turn, record: Record) -> int:
        await self._open(record, creates=False)
        self._needs_text = False
        return await super().count_prompt_tokens(turn, record)

    async def plan(self, turn: Turn, served: ServedModel) -> Plan:
        served.check_generates_text()
        is_tidied = is_claude_code(turn, self._headers)
        self._planner = planner = await in_thread(
            lambda: TurnPlanner(*settled(turn, served, self.settings, may_block=True), is_tidied=is_tidied)
        )
        links = await self._rollout.links(planner.keys) if self._exists and planner.keys else {}
        chain = planner.match(links)
        ids, sampled = await self._rollout.ids(chain) if chain else ((), ())
        plan, self._step = await in_thread(lambda: planner.plan(chain, ids, sampled))
        return await in_thread(lambda: planner.with_true_text(plan)) if chain and self._needs_text else plan

    def failover(self, served: ServedModel, record: Record, turn: Turn | None = None) -> Failover:
        """To where the last turn went, however busy that is: another replica may have other weights."""
        failover = super().failover(served, record)
        assignment = failover.assignment
        assignment.conversation, assignment.stays = self._rollout.digest.encode(), True
        if place := self._places.get(assignment.model):
            replicas = self.pool.replicas_of(assignment.model)
            assignment.home = next((each for each in replicas if digest(each.url) == place.replica), None)
            if assignment.home and place.rank is not None:
                assignment.rank = assignment.home, place.rank
        return failover

    def new_reply(self, plan: Plan, failover: Failover, record: Record) -> Reply:
        assert isinstance(plan, TokenPlan)

        async def save(choices: list[Drawn]) -> None:
            sampled = [self._sampled(n, drawn, plan, record) for n, drawn in enumerate(choices)]
            # Only a move is noted, or a slow turn would take the rollout back to where it was.
            place = _place_of(failover.assignment)
            await self._rollout.add(self._step, sampled, None if place in self._places.values() else place)

        kind = TracedRecordedReply if record.is_traced else RecordedReply
        return kind(plan, failover, record, self.settings.limits.resumes, self._asked, save)

    async def _open(self, record: Record, *, creates: bool) -> None:
        self._rollout = self._find(record)
        self._exists = await self._rollout.open(creates=creates)

    def _sampled(self, choice: int, drawn: Drawn, plan: Plan, record: Record) -> Sampled:
        answer, outcome = drawn.answer, drawn.outcome
        forms = map(self._planner.said, forms_of(answer, drawn.events, plan, record, self.settings))
        return Sampled(
            forms=list({(form.key, form.arguments): form for form in forms}.values()),
            ids=answer.token_ids,
            logprobs=[None if each.is_inserted else each.logprob for each in answer.logprobs],
            details={
                "request_id": record.request_id,
                "choice": choice,
                "time": time.time(),
                "model": plan.served.upstream_name,
                "finish_reason": answer.finish_reason,
                "stop_reason": answer.stop_reason,
                "sampling": sampling_in_force(plan),
                "repairs": outcome.repairs,
                "redrawn": len(outcome.checked.redraws) if outcome.checked else 0,
                "weight_versions": drawn.weight_versions,
            },
        )


def _reporting(plan: Plan, asked: Reporting) -> Plan:
    return replace(plan, turn=replace(plan.turn, reporting=asked))


def _place_of(assignment: Assignment) -> Place | None:
    """None if its replica has gone since, as during a redraw that was given up."""
    home, rank = assignment.home, assignment.rank
    if not home:
        return None
    return Place(assignment.model, digest(home.url), rank[1] if rank and rank[0] is home else None)
