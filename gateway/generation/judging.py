"""Whether a call or an answer is of use, and what its request allows if it is not."""

from gateway.checking.checker import Finding
from gateway.core.draws import Flaw
from gateway.core.errors import SCHEMA_VIOLATION, GatewayError
from gateway.core.json_text import gives_key_two_values, loads
from gateway.grammar.calls import NO_ARGUMENTS
from gateway.grammar.planned import Grammar
from gateway.parsing.written import WrittenCall
from gateway.planning.checks import Checks
from gateway.planning.plan import Plan, TokenPlan

_UNIQUE_KEYS = "unique keys"  # stands for a keyword, since every schema takes that for granted


class Judge:
    def __init__(self, plan: Plan, checks: Checks) -> None:
        self._plan = plan
        self._checks = checks
        self._is_token_route = isinstance(plan, TokenPlan)
        # The calls before one that is drawn again are read again, and must fare as they did.
        self._findings: dict[tuple[str, str, bool], Finding] = {}
        self._has_strict_tool = any(map(plan.turn.is_strict, plan.tools.values()))
        self._unordered_tools = plan.grammar.unordered_tools if plan.grammar else frozenset()

    @property
    def may_redraw_calls(self) -> bool:
        plan, grammar = self._plan, self._checks.grammar
        has_tighter_grammar = self._unordered_tools or (grammar and grammar.loose_tools)
        return bool(plan.tools and (self.draws_for(Flaw("no_structure")) or has_tighter_grammar))

    def awaits_grammar(self, name: str) -> bool:
        """Whether a first draw of this tool is free of a grammar that the request has asked for."""
        plan, grammar = self._plan, self._checks.grammar
        if not (grammar and self._is_token_route):
            return False
        if plan.grammar:
            return name in grammar.loose_tools
        return name not in plan.tools or plan.turn.is_strict(plan.tools[name])

    def call(self, call: WrittenCall, *, had_grammar: bool) -> tuple[Flaw | None, bool]:
        """And whether it was checked only in part."""
        tool = self._plan.tools.get(call.name)
        if call.fault or not tool:
            return Flaw(call.fault or "unknown_tool", tool.name if tool else ""), False
        if gives_key_two_values(call.arguments):
            return Flaw("schema", tool.name, "$", _UNIQUE_KEYS), False
        # The check then stands in for the grammar, and must ask as much.
        is_free = self.awaits_grammar(tool.name) and not had_grammar
        if not (schema := tool.parameters or (NO_ARGUMENTS if is_free else None)):
            return None, False
        key = tool.name, call.arguments, is_free
        if key not in self._findings:
            self._findings[key] = self._checks.checker.check(call.arguments, schema, asserts_formats=is_free)
        finding = self._findings[key]
        if finding.path:
            return Flaw("schema", tool.name, finding.path, finding.keyword), False
        return Flaw("unchecked", tool.name) if finding.is_partial and is_free else None, finding.is_partial

    def fits_so_far(self, call: WrittenCall) -> bool:
        """Whether an open call is within a string parameter, such as a file, and would pass if it ended here."""
        ended = call._replace(arguments=call.arguments + '"}')
        return loads(ended.arguments) is not None and self.call(ended, had_grammar=False) == (None, False)

    def answer(self, text: str) -> tuple[Flaw | None, bool]:
        checks = self._checks
        if checks.answer_schema is None:
            return Flaw("empty"), False  # a call was forced, and vLLM has held its grammar back
        finding = checks.checker.check(checks.answer_prefill + text, checks.answer_schema)
        if finding.path:
            return Flaw("schema", "", finding.path, finding.keyword), False
        return None, finding.is_partial

    def breaks_promise(self, flaw: Flaw) -> bool:
        """Whether the request rules out a reply with this flaw."""
        turn = self._plan.turn
        if flaw.cause in ("cut", "unchecked"):
            return False
        if flaw.cause != "schema" and turn.strict_tools:
            return True
        if flaw.tool:
            return turn.must_call or turn.is_strict(self._plan.tools[flaw.tool])
        return flaw.cause == "schema" or turn.must_call or self._has_strict_tool

    def needs_ordered_keys(self, flaw: Flaw, *, had_grammar: bool = False, is_last: bool = False) -> bool:
        """Where keys may come in any order, a model that is barred from what it wanted may give one of them again.

        That grammar can also be looser than vLLM's own for the schema, which is tried before the call is given up.
        """
        grammar = self._checks.grammar
        was_unordered = flaw.tool in self._unordered_tools or (
            had_grammar and grammar and flaw.tool in grammar.loose_tools
        )
        is_last_resort = flaw.cause == "schema" and (is_last or not self._checks.redraws)
        return bool(was_unordered) and (flaw.keyword == _UNIQUE_KEYS or flaw.cause == "invalid_json" or is_last_resort)

    def draws_for(self, flaw: Flaw, *, follows_call: bool = False) -> int:
        redraws = self._checks.redraws
        if self.needs_ordered_keys(flaw):
            return max(redraws, 1)
        if not self._is_token_route:
            # There a draw is the whole reply, so it would cost the calls before this one.
            return redraws if self.breaks_promise(flaw) or not (follows_call or flaw.cause == "cut") else 0
        if flaw.cause == "cut":
            # A model that is made to call against its will can ramble on in arguments that are left free.
            return int(bool(self._plan.grammar) and self.awaits_grammar(flaw.tool))
        gains_grammar = self.awaits_grammar(flaw.tool) if self._plan.grammar else self.grammar_for(flaw)
        return max(redraws, 1) if gains_grammar else redraws

    def grammar_for(self, flaw: Flaw) -> Grammar | None:
        """None beyond the request's own."""
        is_asked_for = self._plan.grammar or flaw.cause != "schema" or self.awaits_grammar(flaw.tool)
        return self._checks.grammar if is_asked_for else None


def broken_promise(flaw: Flaw, *, was_sent_freely: bool) -> GatewayError:
    if flaw.cause == "empty":
        message = "The model wrote no call, though `tool_choice` forces one. Check vLLM's --reasoning-parser."
        return GatewayError(502, message, code=SCHEMA_VIOLATION)
    what = f"call of {flaw.tool[:200]!r}" if flaw.tool else "answer" if flaw.cause == "schema" else "call"
    if flaw.cause == "schema":
        problem = f"does not fit its schema: `{flaw.keyword}` fails at {flaw.path}"
    else:
        problem = "names no declared tool" if flaw.cause == "unknown_tool" else "cannot be read"
    reason = "vLLM's grammar does not enforce all of JSON Schema"
    if was_sent_freely:
        reason = "It had begun to stream, so it could not be written again"
    return GatewayError(502, f"The model's {what} {problem}. {reason}.", code=SCHEMA_VIOLATION)
