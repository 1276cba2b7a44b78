"""`tradeonce backup`, `restore` and `migrate`. They work on the journal itself, not through a daemon."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput

if TYPE_CHECKING:
    from tradeonce.adapters.stores.sql import SqlStore
    from tradeonce.adapters.stores.upkeep import Copy

_Config = Annotated[Path | None, Option("--config", help="The daemon's config, which says where the journal is.")]
_Account = Annotated[str | None, Option("--account", help="Whose journal it is.")]
_Journal = Annotated[str | None, Option("--journal", help="A file or a postgresql:// URL, in place of --config.")]
_Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def backup(
    file: Annotated[Path, Argument(help="The backup to make.")],
    config: _Config = None,
    account: _Account = None,
    journal: _Journal = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier backup of that name.")] = False,
    as_json: _Json = False,
) -> None:
    """Copy a journal to a file, and verify the copy. Trading may go on meanwhile."""
    import anyio

    from tradeonce.adapters.stores import upkeep

    copy = anyio.run(partial(upkeep.backup, _chosen(config, account, journal), file, overwrite=overwrite))
    _report("Backed up", copy, as_json)


def restore(
    file: Annotated[Path, Argument(help="The backup to restore.")],
    config: _Config = None,
    account: _Account = None,
    journal: _Journal = None,
    as_json: _Json = False,
) -> None:
    """Put a backup in place of a journal that is not in use. It starts halted, and the old journal is kept."""
    import anyio

    from tradeonce.adapters.stores import store_for, upkeep

    copy = anyio.run(upkeep.restore, store_for(file), _chosen(config, account, journal))
    _report("Restored", copy, as_json, f"Trading is halted: {upkeep.AFTER_RESTORE}", upkeep.NO_LONGER_GUARANTEED)


def migrate(
    source: Annotated[str, Argument(help="A file or a postgresql:// URL. It must not be in use.")],
    target: Annotated[str, Argument(help="A file or a postgresql:// URL. It must be new or empty.")],
    account: _Account = None,
    as_json: _Json = False,
) -> None:
    """Move a journal between SQLite and PostgreSQL, and verify it. The source can never trade again."""
    import anyio

    from tradeonce.adapters.stores import upkeep

    copy = anyio.run(upkeep.migrate, _named(source, account), _named(target, account))
    _report("Migrated", copy, as_json, "The source is retired: put the target in the config, then start the daemon")


def _chosen(config: Path | None, account: str | None, journal: str | None) -> "SqlStore":
    from tradeonce.adapters.stores import store_for

    if journal is not None:
        if config is not None:
            raise InvalidInput("give --journal or --config, not both")
        return _named(journal, account)
    from tradeonce.daemon.config import load

    accounts = load(config).accounts
    name = next(iter(accounts)) if account is None and len(accounts) == 1 else account
    if name is None or name not in accounts:
        raise InvalidInput(f"--account must be one of {', '.join(accounts)}")
    return store_for(accounts[name].journal, name)


def _named(journal: str, account: str | None) -> "SqlStore":
    """Under a guessed name, the daemon would miss the journal and start an empty one, which knows no keys."""
    from tradeonce.adapters.stores import is_url, store_for

    store = store_for(journal, account)
    if is_url(journal) and account is None and not re.search(r"[?&]journal=", journal):
        raise InvalidInput("a database holds many journals: pass --account NAME, or end the URL with ?journal=NAME")
    return store


def _report(did: str, copy: "Copy", as_json: bool, step: str = "", warnings: tuple[str, ...] = ()) -> None:
    import msgspec

    if as_json:
        typer.echo(msgspec.json.encode(msgspec.to_builtins(copy) | {"next": step or None, "warnings": warnings}))
        return
    typer.echo(f"{did} {copy.source} to {copy.target}.")
    typer.echo(f"Verified {copy.rows['intents']:,} intents and {copy.seq:,} events.")
    for line in (copy.kept and f"What was there is kept as {copy.kept}", *warnings, step and f"{step}."):
        if line:
            typer.echo(line)


COMMANDS = (backup, restore, migrate)
