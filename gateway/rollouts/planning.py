"""Planning a turn whose prompt carries on from recorded ids. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gateway.core.errors import InvalidRequest
from gateway.core.prompt import Prompt, packed
from gateway.core.turn import Message, Turn
from gateway.models.served import ServedModel
from gateway.planning.plan import TokenPlan
from gateway.planning.token_route import needs_chat_route, plan_token_route, plan_with_ids, refuse_far_too_long, render
from gateway.prompt.shield import unshield
from gateway.rollouts.matching import History, Link, Said, Setting, digest
from gateway.rollouts.seam import Seams
from gateway.rollouts.stored import Step

_ANY_OPENING = (Message("system", ("?",)), Message("user", ("?",)))
_ANY_TEXT = "The ids of these 10 words tell tokenizers apart: größer, 更大."


class TurnPlanner:
    """For one request, whose turn is settled. Its caller reads the store between the methods."""

    def __init__(self, turn: Turn, served: ServedModel, *, is_tidied: bool = False) -> None:
        vocabulary = served.model.vocabulary
        _refuse_inexact(turn)
        if served.server.gives_prompt_ids:
            raise cannot_be_exact("only vLLM can write this model's prompts, and it writes each anew", "model")
        if not vocabulary or needs_chat_route(turn, served):
            raise cannot_be_exact("this request takes the chat route, where vLLM writes the prompt", "model")
        self._turn = turn
        self._served = served
        self._vocabulary = vocabulary
        messages = turn.messages
        # A reply that carries a message on comes back as one message with it.
        self._prefill = messages[-1] if turn.prompting.continue_final_message else None
        root = digest([served.upstream_name, vocabulary.stop_ids, vocabulary.tokenizer.encode(_ANY_TEXT)])
        whole = messages[:-1] if self._prefill else messages
        self._history = History(root, whole, turn.tools, served.model.profile, is_tidied)
        self._setting = _setting(turn, served)

    @property
    def keys(self) -> list[str]:
        return [said.key for said in self._history.said]

    def match(self, links: Mapping[str, Sequence[Link]]) -> list[Link]:
        return self._history.longest_match(links, self._setting)

    def plan(self, chain: Sequence[Link], ids: Sequence[int], sampled: Sequence[int]) -> tuple[TokenPlan, Step]:
        """`ids` are those of the whole `chain`, and end with `sampled`."""
        covered = sum(len(link.said) for link in chain)
        if chain and (plan := self._carried_on(ids, self._history.places[covered - 1], sampled)):
            added = plan.prompt.token_ids[len(ids) :]
            return plan, Step(chain[-1].id, self._setting, self._history.said[covered:], added)
        plan = plan_token_route(self._turn, self._served, may_block=True)
        assert plan
        return plan, Step(None, self._setting, self._history.said, plan.prompt.token_ids)

    def with_true_text(self, plan: TokenPlan) -> TokenPlan:
        """Its own text is only a rendering that ends as the ids do."""
        ids = plan.prompt.token_ids
        return replace(plan, prompt=Prompt(self._vocabulary.tokenizer.decode(ids), ids))

    def said(self, reply: Message) -> Said:
        """What a later history will say where it has this reply."""
        if self._prefill:
            begun = self._history.unpacked(self._prefill)
            parts, reasoning = (begun.text + reply.text,), begun.reasoning + reply.reasoning
            reply = Message("assistant", parts, reasoning, begun.tool_calls + reply.tool_calls)
        return self._history.followed_by(reply)

    def _carried_on(self, ids: Sequence[int], place: int, sampled: Sequence[int]) -> TokenPlan | None:
        served, vocabulary = self._served, self._vocabulary
        seams = Seams(served.model, vocabulary, lambda turn: render(turn, served))
        if not (seam := seams.after(self._turn, place, sampled)):
            return None
        refuse_far_too_long(seam.text, vocabulary.tokenizer, served.context_length)
        return plan_with_ids(self._turn, served, vocabulary, seam.rendered, packed(ids) + packed(seam.ids(vocabulary)))


def cannot_be_exact(cause: str, param: str | None) -> InvalidRequest:
    return InvalidRequest(f"A rollout cannot keep exact token ids: {cause}.", param=param, code="rollout_not_exact")


def _refuse_inexact(turn: Turn) -> None:
    if turn.has_media:
        raise cannot_be_exact("images, audio and video are no tokens", turn.media[0].param)
    if turn.prompting.truncate_to is not None:
        raise cannot_be_exact("`truncate_prompt_tokens` would cut earlier turns", "truncate_prompt_tokens")
    if turn.prompting.continue_final_message and turn.messages[-1].role != "assistant":
        raise cannot_be_exact("only an assistant's message can be continued", "continue_final_message")


def _setting(turn: Turn, served: ServedModel) -> Setting:
    tools = [(tool.name, tool.description, tool.parameters) for tool in turn.tools if not tool.deferred]
    answer = turn.format.schema, turn.format.name, turn.format.description, turn.format.is_shown
    arguments = dict(turn.prompting.template_arguments), turn.reasoning.effort, turn.reasoning.enabled
    closed = replace(turn.prompting, add_generation_prompt=False, continue_final_message=False)
    shown = render(replace(turn, messages=_ANY_OPENING, prompting=closed), served).text
    # Unshielded, since each process shields with a secret of its own.
    return Setting(digest([served.name, tools, answer, arguments]), digest(unshield(shown)))
