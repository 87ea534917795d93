"""What a chat template writes around the words of a conversation."""

from dataclasses import dataclass

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Message, Prompting, Tool, ToolCall, Turn
from gateway.models.model import LoadedModel

_QUESTION, _ANSWER, _NEXT = "Qyxwv", "Ayxwv", "Nyxwv"
_ASKED, _ANSWERED = Message("user", (_QUESTION,)), Message("assistant", (_ANSWER,))
_ASKED_AGAIN = Message("user", (_NEXT,))
_THOUGHT = Message("assistant", (_ANSWER,), reasoning="Tyxwv")
_CALLED = Message("assistant", tool_calls=(ToolCall("a1B2c3D4e", "f", f'{{"x": "{_ANSWER}"}}'),))
_TOOL = Tool("f", "A tool.", {"type": "object", "properties": {"x": {"type": "string", "description": "X."}}})


class Unusable(Exception):
    """The template cannot write a plain conversation. The text goes on from "The chat template"."""


@dataclass(frozen=True, slots=True)
class Turns:
    start: str  # before the first question
    # After a question:
    prompt_end: str  # with the generation prompt
    question_end: str  # without it
    generation_prompts: int  # how often a longer conversation gets it
    answer_leads: tuple[str, ...]  # up to the answer: as the last message, and with another question after it
    other_leads: tuple[str, ...]  # up to reasoning, and up to a call's argument
    # After an answer:
    answer_end: str  # as the last message
    question_lead: str  # up to the next question
    call_end: str  # after a call's last argument, as the last message
    refusal: str | None  # of a second question


def turns_of(model: LoadedModel) -> Turns:
    """Raises Unusable."""

    def render(*messages: Message, opens_a_turn: bool = False, tools: tuple[Tool, ...] = ()) -> str:
        turn = Turn(messages, tools=tools, prompting=Prompting(add_generation_prompt=opens_a_turn))
        return model.renderer.render(turn, model.profile.chat_template_kwargs).text

    def if_taken(*messages: Message, tools: tuple[Tool, ...] = ()) -> str:
        """A template that is made only for serving may insist on a question at the end."""
        try:
            return render(*messages, tools=tools)
        except InvalidRequest:
            return ""

    prompt, refusal = "", None
    try:
        prompt = render(_ASKED, opens_a_turn=True)
        longer = render(_ASKED, _ANSWERED, _ASKED_AGAIN, opens_a_turn=True)
    except InvalidRequest as error:
        longer, refusal = "", error.message.partition(": ")[2] or error.message
    answered = if_taken(_ASKED, _ANSWERED)
    if refusal and not (prompt and _ANSWER in answered):
        raise Unusable(f"fails on a plain conversation: {refusal}")
    if _QUESTION not in prompt:
        raise Unusable("leaves the user's message out of the prompt")
    for word, what in {_QUESTION: "earlier questions", _ANSWER: "earlier answers", _NEXT: "a second question"}.items():
        if word not in longer and not refusal:
            raise Unusable(f"leaves {what} out of the prompt")
    called = if_taken(_ASKED, _CALLED, tools=(_TOOL,)) if model.profile.calls else ""
    prompt_end, question_end = _after(prompt, _QUESTION), _after(if_taken(_ASKED) or prompt, _QUESTION)
    opening, unopened = prompt_end.removeprefix(question_end).strip(), if_taken(_ASKED, _ANSWERED, _ASKED_AGAIN)
    return Turns(
        start=prompt.partition(_QUESTION)[0],
        prompt_end=prompt_end,
        question_end=question_end,
        generation_prompts=longer.count(opening) - unopened.count(opening) if opening and unopened else 0,
        answer_leads=_leads([answered, longer]),
        other_leads=_leads([if_taken(_ASKED, _THOUGHT), called]),
        answer_end=_after(answered, _ANSWER),
        question_lead=_after(longer, _ANSWER).partition(_NEXT)[0],
        call_end=_after(called, _ANSWER),
        refusal=refusal,
    )


def _after(text: str, word: str) -> str:
    return text.rpartition(word)[2] if word in text else ""


def _leads(texts: list[str]) -> tuple[str, ...]:
    return tuple(_after(text, _QUESTION).partition(_ANSWER)[0] for text in texts if _ANSWER in text)
