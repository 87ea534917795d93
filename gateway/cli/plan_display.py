"""What the gateway would make of one chat request, worked out with no server."""

from dataclasses import replace
from itertools import groupby

import orjson
from rich.console import Console
from rich.text import Text

from gateway import exact_json
from gateway.apis.chat.decode import decode_chat
from gateway.core.errors import SetupError
from gateway.core.turn import Json
from gateway.grammar.planned import Timing
from gateway.models.loading import load_model
from gateway.models.served import ServedModel, matching_pattern, with_aliases
from gateway.planning.plan import Plan, TokenPlan
from gateway.planning.planner import make_plan
from gateway.profiles.library import ProfileLibrary
from gateway.settings import Settings
from gateway.terminal import visible
from gateway.verify.findings import spell


def plan_request(request: Json, source: str | None, settings: Settings, context_length: int | None) -> Plan:
    """`source` is the model's hub name or folder. Without one, the request's own model name is taken for it."""
    turn = decode_chat(request, settings).turn
    if turn.model and turn.model not in (*settings.aliases, *settings.models, source):
        turn = replace(turn, model=matching_pattern(turn.model, settings) or turn.model)
    alias = settings.aliases.get(turn.model or "")
    named = ((alias.model if alias else turn.model) or "").removesuffix(":think").removesuffix(":no-think")
    only_configured = next(iter(settings.models)) if len(settings.models) == 1 else None
    if not (name := named or source or only_configured or settings.tokenizer):
        raise SetupError("name a MODEL, or pass --tokenizer with a hub name or a folder")
    own = settings.for_model(name, source or name)
    model = load_model(source or name, own, ProfileLibrary(settings.profile_dirs), name)
    models = with_aliases(
        {name: ServedModel(name, name, model, context_length, (settings.defaults, own.defaults))}, settings
    )
    if not (served := models.get(turn.model or name)):
        raise SetupError(f"there is no model {turn.model!r}; the models are {', '.join(models)}")
    return make_plan(turn, served, settings)


def plan_as_json(plan: Plan) -> Json:
    model = plan.served.model
    return {
        "version": 1,
        "profile": model.profile.name,
        "profile_reason": model.profile_reason,
        "changes": sorted(plan.changes),
        "prompt": plan.prompt.text,
        "prompt_token_ids": list(plan.prompt.token_ids),
        "upstream_path": plan.backend.path,
        "upstream": plan.first_body(),
    }


def print_plan(console: Console, plan: Plan) -> None:
    """Nothing is wrapped, so that the prompt and the body can be copied."""

    def section(title: str, remark: str = "", body: Text | None = None) -> None:
        console.print(Text.assemble((f"{title:9}", "bold"), " ", visible(remark)), soft_wrap=True)
        if body:
            console.print(Text.assemble("\n", body, "\n"), soft_wrap=True)

    model, ids = plan.served.model, plan.prompt.token_ids
    section("Profile", f"{model.profile.name}, because {model.profile_reason}")
    section("Template", model.template_name or f"from {model.checkpoint.source}")
    section("Changes", ", ".join(sorted(plan.changes)) or "none")
    if isinstance(plan, TokenPlan):
        section("Prompt", f"{len(ids):,} tokens; ⟦control tokens⟧ are marked", _marked_prompt(plan))
    else:
        section("Prompt", "vLLM renders it on the chat route; this is an estimate", _lines(plan.prompt.text))
    fields = [
        f"  {orjson.dumps(key).decode()}: {exact_json.dumps(value).decode()}"
        for key, value in plan.first_body().items()
    ]
    section("Upstream", f"POST {plan.backend.path}", _lines("{\n" + ",\n".join(fields) + "\n}"))
    if isinstance(plan, TokenPlan) and plan.max_tokens is None:
        section("Note", "A live gateway sets max_tokens to the rest of the context. Give --max-model-len to see it.")
    if plan.grammar and plan.grammar.timing is Timing.SECOND_REQUEST:
        section("Note", f"A live gateway adds the grammar for {plan.grammar.field}, in the form that its vLLM needs.")


def _marked_prompt(plan: TokenPlan) -> Text:
    """Goes by the ids, so a marker that request text only spells is not marked."""
    vocabulary = plan.vocabulary
    text = Text()
    for is_control, ids in groupby(plan.prompt.token_ids, frozenset(vocabulary.controls.values()).__contains__):
        if is_control:
            text.append("".join(f"⟦{visible(spell(plan.served.model, [n]))}⟧" for n in ids), "cyan")
        else:
            text.append(_lines(spell(plan.served.model, list(ids))))
    return text


def _lines(text: str) -> Text:
    return Text("\n".join(map(visible, text.split("\n"))))
