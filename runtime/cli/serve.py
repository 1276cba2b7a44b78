"""`tradeonce serve` and `tradeonce init`."""

import json
import shlex
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.values import choice

_Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def serve(
    config: Annotated[Path | None, typer.Option(help="The TOML file. Without it, one paper account.")] = None,
    listen: Annotated[str | None, typer.Option(help="HOST:PORT or unix:PATH, in place of the file's.")] = None,
    log_level: Annotated[str, typer.Option(help="debug, info, warning or error.")] = "info",
    as_json: _Json = False,
) -> None:
    """Host accounts behind the HTTP API. SIGTERM drains; SIGHUP reads the config again."""
    import gc
    import resource

    import anyio

    from tradeonce.daemon import logs
    from tradeonce.daemon.main import Daemon

    def announce(url: str) -> None:
        typer.echo(json.dumps({"listening": url}) if as_json else f"listening on {url}")

    logs.configure(choice("--log-level", log_level, ("debug", "info", "warning", "error")))
    # The usual 1,024 files would let connections crowd out the journal and the broker.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(hard, 8192)), hard))
    daemon = Daemon(config, listen)
    # An order makes many short-lived objects and few cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    anyio.run(daemon.run, announce, backend_options={"use_uvloop": True})


def init(
    path: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("tradeonce.toml"), as_json: _Json = False
) -> None:
    """Write a commented config. An existing file is never overwritten."""
    try:
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(files("tradeonce.daemon").joinpath("example.toml").read_bytes())
    except OSError as error:
        raise InvalidInput(f"{path} was not written: {error.strerror}") from None
    advice = f"Wrote {path}. Start it with: tradeonce serve --config {shlex.quote(str(path))}"
    typer.echo(json.dumps({"config": str(path)}) if as_json else advice)


COMMANDS = (serve, init)
