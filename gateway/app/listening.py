"""The sockets that clients connect to."""

import contextlib
import ipaddress
import logging
import os
import socket
import sys
from collections.abc import Iterator

from gateway.core.errors import SetupError
from gateway.settings import Settings

log = logging.getLogger(__name__)

BACKLOG = 4096
# A client that has vanished, or reads nothing for this long, loses its connection and so its place.
_DEAF_CLIENT_MILLISECONDS = 300_000


@contextlib.contextmanager
def listening(settings: Settings) -> Iterator[list[socket.socket]]:
    """One socket for each worker."""
    listeners = [_listen(settings.host, settings.port)]
    address, port = listeners[0].getsockname()[:2]
    try:
        if settings.workers > 1 and sys.platform == "linux":
            # The kernel spreads connections evenly over these. The first, exclusive one proved the port free.
            listeners.pop().close()
            listeners += [_listen(address, port, shared=True) for _ in range(settings.workers)]
        else:
            listeners *= settings.workers
        if not (ipaddress.ip_address(address).is_loopback or settings.asks_for_key):
            log.warning(
                "NO API KEY IS SET, and %s is beyond loopback: anyone who can reach it can use the models. "
                "Set --api-key or GATEWAY_API_KEY.",
                settings.host,
            )
        yield listeners
    finally:
        for listener in listeners:
            listener.close()


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def _listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    try:
        listener = socket.create_server(
            (host.strip("[]"), port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=BACKLOG,
            reuse_port=shared,
            dualstack_ipv6=host.strip("[]") == "::" and socket.has_dualstack_ipv6(),
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise SetupError(f"cannot listen on {host}:{port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _DEAF_CLIENT_MILLISECONDS)
    return listener
