"""Seeded families that no profile knows: a chat template each, and what its model would write."""

import json
import random
import string

from tests.support import vocabulary
from tests.support.models import model_for

SYNTAXES = ["object", "members", "keyed", "named", "tags", "typed", "wrapped", "nested", "python", "bare", "quoted"]
_TOKENS = [
    token
    for family in ("gemma4", "llama", "harmony", "exaone", "deepseek")
    for token in vocabulary.SPECIAL[family].split()
    if '"' not in token
]
_MACROS = """
{%- macro plain(v) %}{{ v if v is string else v | tojson }}{% endmacro -%}
{%- macro kind(v) %}{{ "text" if v is string else "data" }}{% endmacro -%}
{%- macro nest(v) %}{% if v is mapping %}{% for k, x in v.items() %}<{{ k }}>{{ nest(x) }}</{{ k }}>{% endfor %}\
{% elif v is iterable and v is not string %}{% for x in v %}<li>{{ nest(x) }}</li>{% endfor %}\
{% else %}{{ plain(v) }}{% endif %}{% endmacro -%}
{%- macro bare(v, q) %}{% if v is mapping %}{{ "{" }}{% for k, x in v.items() %}{{ k }}:{{ bare(x, q) }}\
{{ "," if not loop.last }}{% endfor %}}{% elif v is string %}{{ q ~ v ~ q }}\
{% elif v is iterable %}[{% for x in v %}{{ bare(x, q) }}{{ "," if not loop.last }}{% endfor %}]\
{% else %}{{ v | tojson }}{% endif %}{% endmacro -%}
"""


def _said(*pieces):
    """Jinja that writes texts, and the expressions that are given in lists."""
    return "{{ " + " ~ ".join(piece[0] if isinstance(piece, list) else json.dumps(piece) for piece in pieces) + " }}"


class Family:
    def __init__(self, seed, syntax=None):
        self._rng = rng = random.Random(seed)
        self._tokens = rng.sample(_TOKENS, len(_TOKENS))
        self.syntax = syntax or SYNTAXES[seed % len(SYNTAXES)]
        self.end, self._user, header = self._tokens.pop(), self._tokens.pop(), self._tokens.pop()
        self._header = header + rng.choice(["", "model\n"])
        self._gap = rng.choice(["", "\n"])
        self.reasoning = rng.choice([None, "own", "opened", "block"])
        self.switch = self._word() if self.reasoning == "opened" else None
        self._opener, self._closer = self._pair()
        self._wrapper = self._pair() if self.reasoning == "block" or rng.random() < 0.3 else ("", "")
        self._to_next = self._closer + (self._header if self.reasoning == "block" else "")
        self.template = self._template()

    @property
    def model(self):
        return model_for(self.template)

    def output(self, reasoning="", content="", calls=()):
        """Rendered by the template itself, after the prompt of a request that does not switch thinking off."""
        calls = [{"id": "abcdefghi", "function": {"name": name, "arguments": given}} for name, given in calls]
        messages = [{"role": "user", "content": "?"}]
        answer = {"role": "assistant", "content": content, "reasoning_content": reasoning, "tool_calls": calls}
        render = self.model.facts.template.render
        prompt = render({"messages": messages, "add_generation_prompt": True})
        whole = render({"messages": [*messages, answer]})
        assert whole.startswith(prompt)
        return whole[len(prompt) :]

    def _word(self):
        return "".join(self._rng.choices(string.ascii_lowercase, k=6))

    def _pair(self):
        """Two control tokens, whatever they are called, or a tag in ordinary ones."""
        if self._rng.random() < 0.6:
            return self._tokens.pop(), self._tokens.pop()
        word = self._word()
        return f"<{word}>", f"</{word}>"

    def _template(self):
        reasoning, prompt = "", _said(self._header)
        if self.reasoning:
            reasoning = _said(self._opener, ["(m.reasoning_content or '')"], self._to_next)
        if self.reasoning == "opened":
            prompt += _said(self._opener) + f"{{% if {self.switch} is false %}}{_said(self._closer)}{{% endif %}}"
        elif self.reasoning:
            reasoning = f"{{% if m.reasoning_content %}}{reasoning}{{% endif %}}"
        answer = _said(self._wrapper[0], ["m.content"], self._wrapper[1])
        return (
            f"{_MACROS}{{% if tools %}}{_said(self._user, ['tools | tojson'], self.end)}{{% endif %}}"
            f"{{% for m in messages %}}{{% if m.role == 'assistant' %}}{_said(self._header)}{reasoning}"
            f"{{% if m.content %}}{answer}{{% endif %}}{{% if m.tool_calls %}}{self._calls()}{{% endif %}}"
            f"{{% else %}}{_said(self._user, ['m.role'], ': ', ['m.content'])}{{% endif %}}{_said(self.end)}"
            f"{{% endfor %}}{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
        )

    def _calls(self):
        rng, gap, (opener, closer) = self._rng, self._gap, self._pair()
        if self.syntax in ("members", "keyed", "python"):
            begin, separator, end, call = opener + "[", ", ", "]" + closer, self._call()
        else:
            begin, end = self._pair() if rng.random() < 0.5 else ("", "")
            separator, call = gap, _said(opener + gap) + self._call() + _said(gap + closer)
        each = f"{{% set f = c.function %}}{call}{{% if not loop.last %}}{_said(separator)}{{% endif %}}"
        return f"{_said(begin)}{{% for c in m.tool_calls %}}{each}{{% endfor %}}{_said(end)}"

    def _call(self):
        name, as_json, tag, quote = ["f.name"], ["f.arguments | tojson"], self._word(), self._tokens.pop()

        def each(body, separator=""):
            return (
                f"{{% for k, v in f.arguments.items() %}}{body}{{{{ {separator!r} if not loop.last }}}}{{% endfor %}}"
            )

        def invoked(body):
            return _said('<run tool="', name, '">') + body + _said("</run>")

        def parameter(*attributes, value="plain(v)"):
            return invoked(each(_said(f'<{tag} key="', ["k"], *attributes, '">', [value], f"</{tag}>{self._gap}")))

        return {
            "object": _said('{"name": "', name, f'", "{tag}": ', as_json, "}"),
            "members": _said('{"n": "', ["loop.index0"], f'", "{tag}": "', name, '", "with": ', as_json, "}"),
            "keyed": _said('{"', name, '": ', as_json, "}"),
            "named": _said(name, quote, as_json),
            "tags": parameter(),
            "typed": parameter('" as="', ["kind(v)"]),
            "wrapped": parameter(value="('<![CDATA[' ~ v ~ ']]>' if v is string and '<' in v else plain(v))"),
            "nested": invoked(_said(["nest(f.arguments)"])),
            "python": _said(name, "(") + each(_said(["k"], "=", ["v | tojson"]), ", ") + _said(")"),
            "bare": _said("call:", name, [f"bare(f.arguments, {json.dumps(quote)})"]),
            "quoted": _said("call:", name, "{") + each(_said(["k"], ":", quote, ["plain(v)"], quote), ",") + _said("}"),
        }[self.syntax]
