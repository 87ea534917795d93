"""What the trace and the spans tell of a plan. None of this runs while both are off."""

from collections.abc import Sequence

from gateway.core.names import Change
from gateway.core.record import Record
from gateway.core.turn import Fields, Json
from gateway.models.model import LoadedModel, Vocabulary
from gateway.models.served import ServedModel
from gateway.planning.plan import ChatPlan, Plan
from gateway.vllm.chunks import Ask
from gateway.vllm.sampling import sampling_of, sampling_part


def note_planned_sampling(plan: Plan, record: Record) -> None:
    """Read from the very body that vLLM gets, with the limits that the gateway enforces itself."""
    body, turn = plan.backend.body(Ask(max_tokens=plan.max_tokens)), plan.turn
    sent = sampling_part(body)
    own = {
        "n": turn.sampling.n if turn.sampling.n > 1 else None,
        "stop": [*(turn.sampling.stop or ()), *sent.get("stop", ())] or None,
        "thinking_token_budget": turn.reasoning.budget,
    }
    note_sampling(sent | own, plan.served, record)


def note_sampling(body: Fields, served: ServedModel, record: Record) -> None:
    record.sampling = sampling_of(body)
    defaults = served.default_sampling.items()
    record.default_sampling = {name: value for name, value in defaults if name not in record.sampling}


def traced_prompt(plan: Plan) -> Json:
    text, vocabulary = plan.prompt.text, plan.served.model.vocabulary
    if vocabulary and plan.prompt.token_ids and Change.MARKERS_ESCAPED in plan.changes:
        markers = _real_markers(text, plan.prompt.token_ids, vocabulary)
    else:
        markers = spelt_markers(text, plan.served.model)
    return {"prompt": text, "prompt_markers": markers, "prompt_is_estimate": isinstance(plan, ChatPlan)}


def reported_prompt(ids: Sequence[int], vocabulary: Vocabulary) -> Json:
    """The one that vLLM rendered, which replaces the estimate."""
    text = vocabulary.tokenizer.decode(ids)
    return {"prompt": text, "prompt_markers": _real_markers(text, ids, vocabulary), "prompt_is_estimate": False}


def spelt_markers(text: str, model: LoadedModel) -> list[tuple[int, int]]:
    """The start and end of each control token, in a text where all that is spelt like one is one."""
    return [match.span() for match in model.shield.pattern.finditer(text)]


def _real_markers(text: str, ids: Sequence[int], vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """Goes by the ids, since the request has spelt some control tokens in ordinary ones."""
    spellings = {token_id: marker for marker, token_id in vocabulary.controls.items()}
    markers: list[tuple[int, int]] = []
    place = done = 0
    for n in [n for n, token_id in enumerate(ids) if token_id in spellings]:
        marker = spellings[ids[n]]
        for _ in range(vocabulary.tokenizer.decode(ids[done:n]).count(marker) + 1):
            if (start := text.find(marker, place)) < 0:
                return markers
            place = start + len(marker)
        markers.append((start, place))
        done = n + 1
    return markers
