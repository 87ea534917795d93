"""What is known of a vLLM server. The replica check finds it out, and a refusal can add to it for one request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import orjson

from gateway.core.errors import broken
from gateway.core.turn import Json
from gateway.vllm.refusals import Cause

HEALTH_PATH, MODELS_PATH = "/health", "/v1/models"
Kind = Literal["chat", "embedding", "rerank", "classification", "pooling", "transcription"]
MEDIA_KINDS = ("image", "audio", "video")

_RELEASE = re.compile(r"v?(\d+)\.(\d+)(?:\.(\d+))?")
# A build from source with no git tags calls itself 0.1.dev, and says nothing about its age.
_UNTAGGED = re.compile(r"0\.[01](\.0)?(\.?dev|\+|$)")


@dataclass(frozen=True, order=True, slots=True)
class Version:
    numbers: tuple[int, ...]

    def __str__(self) -> str:
        return ".".join(map(str, self.numbers))


OLDEST_SUPPORTED = Version((0, 24, 0))
FIRST_WITH_MEDIA_BESIDE_IDS = Version((0, 32, 0))


def read_version(text: object) -> Version | None:
    if not isinstance(text, str) or _UNTAGGED.match(text):
        return None
    release = _RELEASE.match(text[:40])
    return Version(tuple(int(number or 0) for number in release.groups())) if release else None


@dataclass(frozen=True, slots=True)
class TokenLimits:
    """What `max_new_tokens` comes to on a server. None stands for the rest of the context."""

    default: int | None = None  # for a request that sets no limit
    most: int | None = None  # for any request


@dataclass(frozen=True, slots=True)
class GrammarStart:
    """Where vLLM starts a request's grammar when the model thinks."""

    after: frozenset[str] = frozenset()  # the markers that end a thought for its reasoning parser; with none, at once
    is_misled_by_history: bool = False  # that parser takes such a marker anywhere in the prompt for this thought's end
    awaits_opener: bool = True  # else it waits only for a thought that the prompt has opened


@dataclass(frozen=True, slots=True)
class ServerFacts:
    """Of the replicas of one model. The defaults are for planning with no server."""

    checkpoint: tuple[str, str] | None = None  # the loaded model's name and digest: only replicas that run it will do
    kind: Kind = "chat"
    version: Version | None = None
    context_length: int | None = None
    template_arguments: Json = field(default_factory=dict)  # vLLM's defaults
    defaults: Json = field(default_factory=dict)  # what its other chat flags ask for, as the config's `defaults`
    # For a model whose prompts only vLLM can write: whether it gives their ids, so that the gateway can steer.
    gives_prompt_ids: bool = False
    lacks_template: bool = False  # that of an adapter, so that a request for it must bring the template along
    # Whether its chat endpoint puts any grammar within an answer of the model's own format, and so must build them.
    frames_grammars: bool = False
    forces_calls: bool = True
    # For a model whose profile has no call syntax: whether vLLM shows it the tools, and has a parser for its calls.
    parses_calls: bool = False
    takes_media: bool = True  # together with token ids
    sampling: Json | None = None  # vLLM's defaults, where it tells them
    token_limits: TokenLimits | None = None  # likewise
    grammar_start: GrammarStart | None = None  # once it is known
    # The most items that a prompt may hold, by kind. One whose limit is unknown is left out, and so left to vLLM.
    media_limits: Mapping[str, int] = field(default_factory=dict)
    # The kinds of media that an adapter is named after, as with --default-mm-loras.
    media_adapters: frozenset[str] = frozenset()
    # Only refusals show these two.
    refuses: frozenset[Cause] = frozenset()
    damaged_media: frozenset[int] = frozenset()  # the hashes of items that it cannot open

    @property
    def too_old(self) -> str | None:
        """A sentence with both versions. A server that tells no version is taken to be new."""
        if self.version and self.version < OLDEST_SUPPORTED:
            return f"vLLM {self.version} is too old: the gateway needs {OLDEST_SUPPORTED} or newer."
        return None


def common_to(servers: list[ServerFacts]) -> ServerFacts:
    """What holds whichever of these replicas gets a request."""
    limits = [limit for server in servers for limit in server.media_limits.items()]
    grammar_starts = {server.grammar_start for server in servers}
    return replace(
        servers[0],
        grammar_start=grammar_starts.pop() if len(grammar_starts) == 1 else None,
        media_limits=dict(sorted(limits, key=lambda limit: -limit[1])),  # the lowest of each kind stays
        version=min(filter(None, (server.version for server in servers)), default=None),
        context_length=min(filter(None, (server.context_length for server in servers)), default=None),
        parses_calls=all(server.parses_calls for server in servers),
        gives_prompt_ids=all(server.gives_prompt_ids for server in servers),
        lacks_template=any(server.lacks_template for server in servers),
        forces_calls=all(server.forces_calls for server in servers),
        refuses=frozenset().union(*(server.refuses for server in servers)),
        takes_media=all(server.takes_media for server in servers),
        token_limits=_lowest([server.token_limits for server in servers if server.token_limits]),
    )


def _lowest(limits: list[TokenLimits]) -> TokenLimits | None:
    if not limits:
        return None
    return TokenLimits(
        default=min(filter(None, (each.default for each in limits)), default=None),
        most=min(filter(None, (each.most for each in limits)), default=None),
    )


@dataclass(frozen=True, slots=True)
class ListedModel:
    """One entry of /v1/models."""

    name: str
    root: str
    parent: str | None
    context_length: int | None
    is_a_gateways: bool = False  # the upstream is another gateway, as for a batch job


def read_listing(data: bytes) -> dict[str, ListedModel]:
    try:
        models = [_listed_model(entry) for entry in orjson.loads(data)["data"]]
    except (ValueError, KeyError, TypeError):
        raise broken("sent a model list that cannot be read") from None
    return {model.name: model for model in models}


def with_media_adapters(facts: ServerFacts, name: str, listing: Mapping[str, ListedModel]) -> ServerFacts:
    """An adapter that a request names comes before those."""
    kinds = frozenset(kind for kind in MEDIA_KINDS if kind in listing and listing[kind].parent)
    return facts if listing[name].parent else replace(facts, media_adapters=kinds)


def _listed_model(entry: Json) -> ListedModel:
    name, parent, length = str(entry["id"]), entry.get("parent"), entry.get("max_model_len")
    return ListedModel(
        name=name,
        root=str(entry.get("root") or name),
        parent=str(parent) if parent else None,
        context_length=int(length) if length else None,
        is_a_gateways="kind" in entry,
    )
