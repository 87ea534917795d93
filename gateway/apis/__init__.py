"""The client APIs: each decodes a request to a Turn and encodes events."""
