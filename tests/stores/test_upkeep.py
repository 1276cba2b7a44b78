"""Check, backup, restore and migrate, in both databases."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from typer.testing import CliRunner

from tests.rig import buy, settle
from tests.stores.cluster import PASSWORD
from tests.stores.helpers import feed, opened, trade
from tradeonce import JournalError, JournalInUse, Runtime
from tradeonce.actors.store import Batch
from tradeonce.adapters.paper import Paper
from tradeonce.adapters.stores import store_for, upkeep
from tradeonce.adapters.stores.sqlite import SqliteStore
from tradeonce.cli import app

pytestmark = pytest.mark.anyio

LAG = 0.05
"""A runtime waits this long on a journal that was restored or moved."""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups" / "monday.db"


async def test_a_backup_beside_a_busy_writer_is_one_private_file_of_one_moment(journal, file, monkeypatch):
    monkeypatch.setattr(upkeep, "_PAGE", 3)
    async with Runtime(journal, Paper()) as rt, anyio.create_task_group() as tasks:

        async def keep_trading():
            for n in range(10**6):
                await settle(rt, buy(f"k{n}", limit_price=90))
                await anyio.sleep(0.005)

        await settle(rt, buy("first", limit_price=90))
        tasks.start_soon(keep_trading)
        copy = await upkeep.backup(store_for(journal), file)
        assert (await upkeep.check(store_for(journal))).problems == []
        tasks.cancel_scope.cancel()
    events, later = await feed(file), await feed(journal)
    assert events == later[: copy.seq] != later
    assert copy.rows["intents"] == sum(event.kind == "admitted" for event in events)
    assert list(file.parent.iterdir()) == [file]
    assert file.stat().st_mode & 0o077 == 0


async def test_a_backup_overwrites_only_when_asked_and_never_a_journal(journal, file, place):
    await trade(journal, Paper(), "a")
    await trade(other := place("sqlite"), Paper(), "b")
    file.write_text("precious")
    with pytest.raises(JournalError, match="exists already"):
        await upkeep.backup(store_for(journal), file)
    with pytest.raises(JournalError, match="not a backup"):
        await upkeep.backup(store_for(journal), other, overwrite=True)
    assert file.read_text() == "precious"
    await upkeep.backup(store_for(journal), file, overwrite=True)
    assert await feed(file) == await feed(journal)


async def test_a_missing_journal_is_not_made_by_reading_it(journal, file, place):
    for attempt in (
        upkeep.backup(store_for(journal), file),
        upkeep.migrate(store_for(journal), store_for(place("sqlite"))),
    ):
        with pytest.raises(JournalError, match="no journal at"):
            await attempt
    found = await upkeep.check(store_for(journal))
    assert (found.exists, found.problems, list(file.parent.iterdir())) == (False, [], [])
    assert found.sync_seconds > 0


async def test_a_restore_starts_halted_adopts_later_orders_and_keeps_the_old_journal(journal, file):
    await trade(journal, paper := Paper(lag=LAG), "a")
    await upkeep.backup(store_for(journal), file)
    await trade(journal, paper, "b")
    async with opened(journal):
        with pytest.raises(JournalInUse):
            await upkeep.restore(store_for(file), store_for(journal))
    before = await feed(journal)
    copy = await upkeep.restore(store_for(file), store_for(journal))
    assert await feed(copy.kept.replace("//", f"//trader:{PASSWORD}@")) == before
    assert (await feed(journal))[copy.seq].record.action == "restore"
    async with Runtime(journal, paper) as rt:
        assert "restored from" in (await rt.health()).halt.reason
        assert (await settle(rt, buy("c", limit_price=90))).code == "halted"
        assert (await settle(rt, buy("b", limit_price=90), timeout=60)).state == "filled"
        await rt.resume()
        assert (await rt.health()).alerts == []
        assert (await settle(rt, buy("d", limit_price=90), timeout=60)).state == "filled"
    assert len(paper.broker.orders) == 3


async def test_only_the_first_start_after_a_restore_knows_that_it_may_be_behind(journal, file):
    async def behind():
        async with opened(journal) as store:
            return store.may_be_behind

    await trade(journal, Paper(), "a")
    assert not await behind()
    await upkeep.backup(store_for(journal), file)
    await upkeep.restore(store_for(file), store_for(journal))
    assert await behind()
    await trade(journal, Paper(lag=LAG), "b")
    assert not await behind()


async def test_a_check_names_a_journal_of_another_account(journal):
    await trade(journal, Paper(account="mine"))
    assert (await upkeep.check(store_for(journal), "paper mine")).problems == []
    assert "another broker account" in (await upkeep.check(store_for(journal), "paper yours")).problems[0]


async def test_a_corrupt_journal_is_reported_and_can_be_restored_over(place, file):
    await trade(journal := place("sqlite"), paper := Paper(lag=LAG), "a")
    await upkeep.backup(store_for(journal), file)
    Path(journal).write_bytes(wreck := Path(journal).read_bytes()[:5000])
    assert "corrupt" in (await upkeep.check(store_for(journal))).problems[0]
    copy = await upkeep.restore(store_for(file), store_for(journal))
    assert Path(copy.kept).read_bytes() == wreck
    assert (await trade(journal, paper, "a"))[0].state == "filled"
    assert len(paper.broker.orders) == 1


@pytest.mark.parametrize(
    "harm", ["DELETE FROM records WHERE seq = (SELECT min(seq) FROM records)", "UPDATE intents SET body = 'x'"]
)
async def test_a_damaged_backup_is_reported_and_replaces_nothing(journal, file, harm):
    await trade(journal, Paper(), "a")
    await upkeep.backup(store_for(journal), file)
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute(harm)
    before = await feed(journal)
    assert "damaged" in (await upkeep.check(store_for(file))).problems[0]
    with pytest.raises(JournalError, match="damaged"):
        await upkeep.restore(store_for(file), store_for(journal))
    assert await feed(journal) == before


async def test_a_copy_that_differs_is_not_kept(journal, file, monkeypatch):
    await trade(journal, Paper(), "a")
    write = SqliteStore.write
    monkeypatch.setattr(SqliteStore, "write", lambda store, tables: write(store, {**tables, "executions": []}))
    with pytest.raises(JournalError, match="copy of executions differs"):
        await upkeep.backup(store_for(journal), file)
    assert list(file.parent.iterdir()) == []


async def test_migrating_there_and_back_keeps_every_key_and_retires_each_source(place, monkeypatch):
    monkeypatch.setattr(upkeep, "_PAGE", 2)
    first, second, third, paper = place("sqlite"), place("postgresql"), place("sqlite"), Paper(lag=LAG)
    await trade(first, paper, "a", "É", "z")
    async with opened(first) as store:
        await store.commit(Batch(executions=[(text, "e", "A") for text in ("n", "n\0", "n\0a", "n\1", "n\2", "N")]))
    for source, target in ((first, second), (second, third)):
        before = await feed(source)
        await upkeep.migrate(store_for(source), store_for(target))
        assert await feed(target) == before
        assert {status.state for status in await trade(target, paper, "a", "É", "z")} == {"filled"}
        for attempt in (trade(source, paper, "a"), upkeep.migrate(store_for(source), store_for(place("sqlite")))):
            with pytest.raises(JournalError, match="migrated") as refusal:
                await attempt
            assert PASSWORD not in str(refusal.value)
    assert len(paper.broker.orders) == 3


@pytest.mark.parametrize("databases", [("sqlite", "postgresql"), ("postgresql", "sqlite")])
async def test_migrate_refuses_a_source_in_use_or_a_full_target_and_finishes_when_run_again(place, databases):
    source, target, full, paper = place(databases[0]), place(databases[1]), place(databases[1]), Paper(lag=LAG)
    await trade(full, Paper(), "other")
    async with Runtime(source, paper) as rt:
        await settle(rt, buy("a", limit_price=90), timeout=60)
        with pytest.raises(JournalInUse):
            await upkeep.migrate(store_for(source), store_for(target))
    with pytest.raises(JournalError, match="already holds"):
        await upkeep.migrate(store_for(source), store_for(full))
    await trade(source, paper, "b")
    async with opened(target):
        with pytest.raises(JournalInUse):
            await upkeep.migrate(store_for(source), store_for(target))
    await trade(source, paper, "c")

    async def cut_short(staged):
        raise JournalError("cut short")

    broken = store_for(target)
    broken.install = cut_short
    with pytest.raises(JournalError, match="cut short"):
        await upkeep.migrate(store_for(source), broken)
    with pytest.raises(JournalError, match="migrated"):
        await trade(source, paper, "d")
    await upkeep.migrate(store_for(source), store_for(target))
    await trade(target, paper, "a", "b", "c")
    assert len(paper.broker.orders) == 3


def test_the_commands(cluster, name, file, tmp_path, monkeypatch):
    def run(*arguments, code=0):
        result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert PASSWORD not in result.output
        assert result.exit_code == code, result.output
        return result.output

    config = tmp_path / "tradeonce.toml"
    config.write_text(f'[accounts.{name}]\nvenue = "paper"\njournal = "{cluster.url()}"\n')
    anyio.run(trade, journal := tmp_path / "main.db", Paper(), "a")
    monkeypatch.setenv("JOURNAL", cluster.url(name))
    assert "pass --account" in run("migrate", journal, cluster.url(), code=1)
    assert f"journal={name}" in run("migrate", journal, cluster.url(), "--account", name)
    assert json.loads(run("backup", file, "--config", config, "--json"))["rows"]["intents"] == 1
    assert "a,filled" in run("export", "--journal", "env:JOURNAL")
    said = run("restore", file, "--journal", "env:JOURNAL")
    assert all(words in said for words in ("halted", "can trade again", "is kept as"))
