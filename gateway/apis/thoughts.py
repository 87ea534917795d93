"""A thought in the opaque field that clients send back: `encrypted_content`, or a thinking block's `signature`.

It is encoded, not encrypted: that takes no key, so any replica can read it. Clients store it, hence the version.
"""

import base64

_VERSION = "gateway.1."


def pack(thought: str) -> str:
    return _VERSION + base64.b64encode(thought.encode()).decode()


def unpack(packed: str) -> str | None:
    """None for what another provider wrote."""
    if not packed.startswith(_VERSION):
        return None
    try:
        return base64.b64decode(packed.removeprefix(_VERSION), validate=True).decode()
    except ValueError:
        return None
