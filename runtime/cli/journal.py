"""`tradeonce backup`, `restore` and `migrate`. They work on the journal itself, not through a daemon."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tradeonce.actors.errors import InvalidInput, TradeonceError
from tradeonce.cli.session import Config, Exit, Json
from tradeonce.cli.show import Screen

if TYPE_CHECKING:
    from tradeonce.adapters.stores.sql import SqlStore
    from tradeonce.adapters.stores.upkeep import Copy

_Account = Annotated[str | None, Option(envvar="TRADEONCE_ACCOUNT", help="Whose journal it is.")]
_Journal = Annotated[str | None, Option(help="A file, a postgresql:// URL or env:NAME, in place of --config.")]


def backup(
    file: Annotated[Path, Argument(help="The backup to make.")],
    config: Config = None,
    account: _Account = None,
    journal: _Journal = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier backup of that name.")] = False,
    as_json: Json = False,
) -> None:
    """Copy a journal to a file, and verify the copy. Trading may go on meanwhile."""
    from tradeonce.adapters.stores import upkeep

    _run(lambda: upkeep.backup(_chosen(config, account, journal), file, overwrite=overwrite), "Backed up", as_json)


def restore(
    file: Annotated[Path, Argument(help="The backup to restore.")],
    config: Config = None,
    account: _Account = None,
    journal: _Journal = None,
    as_json: Json = False,
) -> None:
    """Put a backup in place of a journal that is not in use. It starts halted, and the old journal is kept."""
    from tradeonce.adapters.stores import store_for, upkeep

    _run(
        lambda: upkeep.restore(store_for(file), _chosen(config, account, journal)),
        "Restored",
        as_json,
        f"Trading is halted: {upkeep.AFTER_RESTORE}",
        upkeep.NO_LONGER_GUARANTEED,
    )


def migrate(
    source: Annotated[str, Argument(help="A file, a postgresql:// URL or env:NAME. It must not be in use.")],
    target: Annotated[str, Argument(help="A file, a postgresql:// URL or env:NAME. It must be new or empty.")],
    account: _Account = None,
    as_json: Json = False,
) -> None:
    """Move a journal between SQLite and PostgreSQL, and verify it. The source can never trade again."""
    from tradeonce.adapters.stores import upkeep

    step = "The source is retired: put the target in the config, then start the daemon"
    _run(
        lambda: upkeep.migrate(journal_named(source, account), journal_named(target, account)),
        "Migrated",
        as_json,
        step,
    )


def _chosen(config: Path | None, account: str | None, journal: str | None) -> "SqlStore":
    from tradeonce.adapters.stores import store_for

    if journal is not None:
        return journal_named(journal, account)
    from tradeonce.daemon.config import load

    accounts = load(config).accounts
    name = next(iter(accounts)) if account is None and len(accounts) == 1 else account
    if name is None or name not in accounts:
        raise InvalidInput(f"--account must be one of {', '.join(accounts)}")
    return store_for(accounts[name].journal, name)


def journal_named(journal: str, account: str | None) -> "SqlStore":
    """Under a guessed name, the daemon would miss the journal and start an empty one, which knows no keys."""
    from tradeonce.adapters.secrets import Secret
    from tradeonce.adapters.stores import is_url, store_for

    if journal.startswith(("env:", "file:")):
        journal = Secret("the journal", journal).reveal()
    store = store_for(journal, account)
    if is_url(journal) and account is None and not re.search(r"[?&]journal=", journal):
        raise InvalidInput("a database holds many journals: pass --account NAME, or end the URL with ?journal=NAME")
    return store


def _run(
    work: Callable[[], Awaitable["Copy"]], did: str, as_json: bool, step: str = "", warnings: tuple[str, ...] = ()
) -> None:
    import anyio
    from msgspec.structs import asdict

    async def main() -> "Copy":
        return await work()

    screen = Screen(as_json)
    try:
        copy = anyio.run(main)
    except TradeonceError as error:
        screen.error(error)
        raise typer.Exit(Exit.ERROR) from None
    if not screen.data(asdict(copy) | {"next": step or None, "warnings": warnings}):
        screen.say(f"{did} {copy.source} to {copy.target}")
        screen.say(f"Verified {copy.rows['intents']:,} intents and {copy.seq:,} events.")
        screen.say(
            *filter(None, [copy.kept and f"What was there is kept as {copy.kept}", *warnings, step and f"{step}."])
        )


COMMANDS = (backup, restore, migrate)
