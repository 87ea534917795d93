"""`gateway inspect`: a web page over a trace."""

import gc
import secrets
from contextlib import closing
from pathlib import Path

import click
import uvicorn

from gateway.app.listening import listening, url_of
from gateway.core.errors import SetupError
from gateway.inspector.index import Index
from gateway.inspector.reading import Trace
from gateway.inspector.server import inspector
from gateway.settings import Settings


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Port on 127.0.0.1.  [default: any free one]")
def command(file: Path, port: int) -> None:
    """Serve a web page that shows the trace in FILE, and follows it. Only this machine can open it."""
    if file.is_fifo():
        raise SetupError(f"{file} is a pipe, and the page reads each request again; save it to a file first")
    with closing(Trace(file)) as trace, listening(Settings(host="127.0.0.1", port=port)) as (listener,):
        gc.set_threshold(100_000)  # or the collector would walk all the rows again and again
        index, token = Index(trace), secrets.token_hex(16)
        if index.refusal and not index.requests:
            raise SetupError(index.refusal)
        click.echo(f"{url_of(listener)}/{token}/")
        click.echo("Whoever has this address can read the trace. Ctrl-C ends it.", err=True)
        config = uvicorn.Config(inspector(index, token), lifespan="off", log_config=None, access_log=False, ws="none")
        uvicorn.Server(config).run([listener])
