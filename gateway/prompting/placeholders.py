"""The control tokens that a chat template writes for an image, an audio clip or a video, and vLLM then expands."""

from collections import Counter
from collections.abc import Callable, Sequence

from gateway.core.errors import InvalidRequest
from gateway.core.turn import Media, Message, Turn

Placeholders = dict[str, Counter[int]]  # by kind: the ids that one item adds to a prompt


def find_placeholders(control_ids_of: Callable[[Turn], Counter[int]]) -> Placeholders:
    """A kind is left out if the template does not write it, or writes it in ordinary tokens."""

    def written(*media: Media) -> Counter[int]:
        return control_ids_of(Turn([Message("user", (*media, "?"))]))

    found = {}
    for kind in ("image", "audio", "video"):
        item = Media({"type": f"{kind}_url"})
        try:
            if added := written(item, item) - written(item):
                found[kind] = added
        except InvalidRequest:
            continue
    return found


def has_a_place_for_each(ids: Sequence[int], media: list[Media], placeholders: Placeholders) -> bool:
    """If not, vLLM would decode the prompt to look for them, and so make control tokens of request text."""
    expected = sum((placeholders[item.kind] for item in media), Counter[int]())
    return all(ids.count(token_id) == count for token_id, count in expected.items())
