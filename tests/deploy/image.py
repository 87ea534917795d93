"""The Dockerfile with no container engine: its build steps run in a folder, and its entry point as a process."""

import contextlib
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.deploy.tools import DOCKER, run
from tests.support.processes import free_port, running
from tests.support.vocabulary import ROOT

_CONTAINER_PATHS = re.compile(r"/(?:opt|etc|var/cache)/gateway")


def stages():
    """Each stage's instructions, as (word, rest)."""
    text = re.sub(r"\\\n\s*", "", (DOCKER / "Dockerfile").read_text())
    found = []
    for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        if word == "FROM":
            found.append([])
        found[-1].append((word, rest))
    return found


def _under(root, text):
    return _CONTAINER_PATHS.sub(lambda path: f"{root}{path[0]}", text)


def _machine_environment():
    """Certificates and proxies are needed, but nothing that could stand in for the image's own settings."""
    own = ("GATEWAY_", "PYTHON", "HF_HOME", "HF_HUB_CACHE", "VIRTUAL_ENV")
    return {name: value for name, value in os.environ.items() if not name.startswith(own)}


def build_image(root):
    build, final = stages()
    source = root / "src"
    source.mkdir()
    allowed = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for word, rest in build:
        if word == "COPY":
            *names, target = rest.split()
            if target.endswith("/"):
                (source / target).mkdir(exist_ok=True)
            for name in names:
                assert name in allowed, f".dockerignore keeps {name} from the builder"
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, source / target)
        elif word == "RUN":
            path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
            run("sh", "-c", _under(root, rest), cwd=source, env=_machine_environment() | {"PATH": path})
    shutil.rmtree(source)
    return Image(root, dict(final))


@dataclass
class Image:
    root: Path
    instructions: dict

    def container(self, folder, environment, files, hosts):
        """`files` maps paths to their text. `hosts` maps URLs in those, and in arguments, to ones on loopback."""
        declared = dict(pair.split("=", 1) for pair in shlex.split(self.instructions["ENV"]))
        path = _under(self.root, declared["PATH"]).replace("$PATH", os.defpath)
        port = free_port()
        variables = {name: _under(folder, value) for name, value in (declared | environment).items()}
        # The address is the one departure: a test does not listen on every interface.
        variables |= {"PATH": path, "GATEWAY_HOST": "127.0.0.1", "GATEWAY_PORT": str(port)}
        container = Container(self, folder, port, _machine_environment() | variables, hosts)
        container.mount(files)
        return container


@dataclass
class Container:
    image: Image
    folder: Path
    port: int
    environment: dict
    hosts: dict

    def translate(self, text):
        for inside, outside in self.hosts.items():
            text = text.replace(inside, outside)
        return _under(self.folder, text)

    def mount(self, files):
        """As the kubelet writes and updates /etc/gateway: each name is a link through `..data`, which is swapped."""
        volume = self.folder / "etc/gateway"
        volume.mkdir(parents=True, exist_ok=True)
        version = Path(tempfile.mkdtemp(prefix="..", dir=volume))
        for name, text in files.items():
            file = version / Path(name).relative_to("/etc/gateway")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(self.translate(text))
        (volume / "..next").symlink_to(version.name)
        (volume / "..next").rename(volume / "..data")
        for entry in version.iterdir():
            if not (volume / entry.name).is_symlink():
                (volume / entry.name).symlink_to(f"..data/{entry.name}")

    def run(self, *command):
        return run(*map(self.translate, command), env=self.environment, cwd=self.folder)

    def run_entrypoint(self, arguments):
        return self.run(*json.loads(self.image.instructions["ENTRYPOINT"]), *arguments)

    def check_health(self):
        self.run(*json.loads(self.image.instructions["HEALTHCHECK"].partition("CMD ")[2]))

    @contextlib.contextmanager
    def serving(self, arguments):
        command = [*json.loads(self.image.instructions["ENTRYPOINT"]), *map(self.translate, arguments)]
        dropped = [f"--unset={name}" for name in os.environ.keys() - self.environment.keys()]
        with running(["env", *dropped, *command], self.port, env=self.environment, cwd=self.folder) as process:
            process.wait_for("/ready", seconds=200)
            yield process
