"""The `gateway` command, where the names in the file that SOAK_HOSTS names resolve as if it were /etc/hosts."""

import os
import socket
from pathlib import Path

from gateway.cli.main import main

_system_resolver = socket.getaddrinfo


def getaddrinfo(host, *arguments, **options):
    if not str(host).endswith(".test"):
        return _system_resolver(host, *arguments, **options)
    lines = [line.split() for line in Path(os.environ["SOAK_HOSTS"]).read_text().splitlines()]
    if found := [entry for ip, name in lines if name == host for entry in _system_resolver(ip, *arguments, **options)]:
        return found
    raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


socket.getaddrinfo = getaddrinfo  # a spawned worker imports this module too
if __name__ == "__main__":
    main()
