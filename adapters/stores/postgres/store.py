"""The PostgreSQL journal. A commit is one statement, which also checks the epoch and renews the lease."""

import re
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from typing import Self

import anyio
import msgspec

from tradeonce.actors.errors import JournalError, JournalInUse
from tradeonce.actors.identity import Identity
from tradeonce.adapters.stores.nul import hide_nul
from tradeonce.adapters.stores.postgres import statements
from tradeonce.adapters.stores.postgres.address import Address
from tradeonce.adapters.stores.postgres.lease import Lease, moment
from tradeonce.adapters.stores.postgres.link import Link
from tradeonce.adapters.stores.sql import JournalUnreachable, Row, SqlStore, Tables

SETTLED_AFTER = 10.0
"""Seconds that a daemon must have stood by before it is handed a journal, and that pass between two handovers."""

_OPEN_TIMEOUT = 5.0
_RETRY_AFTER = 0.05
_RENEW_EVERY = 0.25
_GLANCE = 0.5
_NEARLY_OVER = 0.4
"""The part of a lease that a newcomer waits out."""
_LAST_SEND_SHOWS = 3.0
"""Seconds for which a predecessor counts after it has gone, since it may have sent an order as it woke."""
_NOT_A_JOURNAL = re.compile(r"staged-[0-9a-f]{16}|.*-\d{13}|.*[^\w.-].*")
"""Scratch copies, journals that a restore set aside, and names that we cannot have made."""


class Share:
    """This process's part of one database's journals."""

    def __init__(self) -> None:
        self.daemon = secrets.token_hex(12)
        self.leading: set[str] = set()
        self.offered: set[tuple[str, str]] = set()
        self.quiet_until = 0.0


_SHARES: defaultdict[str, Share] = defaultdict(Share)


class PostgresStore(SqlStore):
    among = "= ANY (?)"

    def __init__(self, address: Address, spread: bool = False, beside: Collection[str] = ()) -> None:
        self.address = address
        self._beside = beside
        self.share = _SHARES[address.database] if spread else None
        self._links: dict[str, Link] = {}
        self._lease: Lease | None = None
        self.predecessor: str | None = None
        self._predecessor_seen = 0.0

    def __str__(self) -> str:
        return str(self.address)

    def array(self, values: Collection[str]) -> object:
        return sorted(values)

    async def acquire(self) -> None:
        link = self._links["writer"] = Link(self.address)
        made, unsafe = await self._survey(link)
        if unsafe:
            raise JournalError(unsafe[0])
        if not made:
            await link.run(statements.create(self.address.schema))
        [(version, *_)] = await link.run(statements.WRITER, timeout=_OPEN_TIMEOUT)
        self.check_format(version)
        self._links |= {"urgent": Link(self.address), "reader": Link(self.address)}
        taken, is_copy = await self._vacancy(link)
        daemon, leads = (self.share.daemon, len(self.share.leading)) if self.share else ("", 0)
        lease = Lease(str(self), self.address.lease)
        if taken or not (
            won := await link.run(statements.CLAIM, [lease.holder, lease.seconds, daemon, leads], lease.left)
        ):
            if self.share:
                await link.run(statements.STAND_BY, [daemon, leads], _OPEN_TIMEOUT)
            raise JournalInUse(f"the journal {self} is in use: another runtime holds its lease")
        self._lease, lease.epoch, self._turn = lease, won[0][0], anyio.Lock(fast_acquire=True)
        self.may_be_behind = is_copy
        if self.share:
            self.share.leading.add(self.address.name)
        await link.prepare(f"{statements.PREPARE}; {statements.WEAR_BADGE.format(badge=lease.badge)}", lease.left)
        self._note_predecessors(await link.run(statements.PREDECESSORS, [lease.badge], lease.left))

    async def _vacancy(self, link: Link) -> tuple[bool, bool]:
        """Whether the lease is held, and whether the journal is a copy.

        A leader whose lease is nearly over has missed several renewals, so connect now and be there when it ends.
        """
        give_up_at = anyio.current_time() + 1
        while True:
            [(left, is_copy)] = await link.run(statements.VACANCY, timeout=_OPEN_TIMEOUT)
            ends = anyio.current_time() + left
            if left <= 0 or left > self.address.lease * _NEARLY_OVER or ends > give_up_at:
                return left > 0, is_copy
            for name in ("urgent", "reader"):
                await self._link(name).run("SELECT", timeout=_OPEN_TIMEOUT)
            await anyio.sleep_until(ends)

    def _note_predecessors(self, connected: Sequence[Row]) -> None:
        """A dead process has no connection, but a frozen one has."""
        for pid, host in connected:
            self._predecessor_seen = time.monotonic()
            self.predecessor = (
                f"an earlier leader at {host}, which is still connected to the database as its process {pid} and may "
                "be frozen; kill that daemon or let it wake, then try again in a few seconds"
            )
        if time.monotonic() - self._predecessor_seen > _LAST_SEND_SHOWS:
            self.predecessor = None

    async def check_new(self, account: str) -> None:
        """A name that follows the account's changes with it. Paper accounts all have one ID, so it tells nothing."""
        if self.address.chosen or account.startswith("paper "):
            return
        with closing(Link(self.address)) as link:
            for (name,) in await link.run(statements.JOURNALS):
                if _NOT_A_JOURNAL.fullmatch(name) or name in self._beside:
                    continue
                schema = replace(self.address, name=name).schema
                found = await link.run(f"SELECT body FROM {schema}.facts WHERE name = 'identity'")
                if found and msgspec.json.decode(found[0][0], type=Identity).belongs_to(account):
                    raise JournalError(
                        f"the journal {self} is new, but this broker account already has one, so its keys would "
                        f"trade again: put journal={name} in the URL to carry on with it, "
                        f"or journal={self.address.name} to start afresh"
                    )

    async def _survey(self, link: Link) -> tuple[bool, list[str]]:
        """Whether the journal has been made, and what would make it unsafe. Nothing is written."""
        found = await link.run(statements.SURVEY, [self.address.schema], _OPEN_TIMEOUT)
        [(fsync, synchronous, encoding, tables, ours, unlogged)] = found
        if tables and ours != 2:
            raise JournalError(f"{self} is not a tradeonce journal: the schema {self.address.schema} has other tables")
        faults = {
            "fsync is off, so commits would not be durable": fsync == "off",
            "synchronous_commit is off, so commits would not be durable": synchronous == "off",
            "a table is UNLOGGED, so commits would not be durable": unlogged,
            f"the database's encoding is {encoding}, not UTF8": encoding != "UTF8",
        }
        return bool(tables), [f"the journal {self} is refused: {fault}" for fault, is_so in faults.items() if is_so]

    async def close(self) -> None:
        lease, links, self._lease, self._links = self._lease, self._links, None, {}
        try:
            if lease is not None:
                lease.end(JournalError(f"the journal {self} is closed"))
                with anyio.CancelScope(shield=True), suppress(JournalError):
                    await links["writer"].run(statements.RELEASE, [lease.holder], 0.5)
        finally:
            if lease is not None and self.share:
                self.share.leading.discard(self.address.name)
            for link in links.values():
                link.close()

    async def has_standby(self) -> bool:
        if self.share:
            with suppress(JournalError):
                return bool(await self._link("urgent").run(statements.WAITING, [self.share.daemon], _GLANCE))
        return False

    def may_send(self) -> bool:
        return self._lease is not None and self._lease.left > 0

    async def write(self, tables: Tables) -> None:
        link, lease = self._link("writer"), self._lease
        assert lease is not None
        payload = msgspec.json.encode(tables)
        if b"\\u000" in payload:
            hidden = {name: [[hide_nul(cell) for cell in row] for row in found] for name, found in tables.items()}
            payload = msgspec.json.encode(hidden)
        with anyio.CancelScope(shield=True):
            async with self._turn:
                try:
                    await self._settle(link, lease, payload)
                except BaseException as error:
                    # This commit may still arrive, so its number must never be given to another.
                    lease.end(error if isinstance(error, JournalError) else JournalError(f"a commit to {self} was cut"))
                    raise

    async def _settle(self, link: Link, lease: Lease, payload: bytes) -> None:
        """Send the commit until it is known to be stored, or the lease runs out."""
        while True:
            lease.check()
            asked, number = moment(), lease.commits + 1
            try:
                if await link.run(
                    statements.WRITE, [lease.epoch, lease.holder, number, lease.seconds, payload], lease.left
                ):
                    lease.commits = number
                    lease.renewed(asked)
                    return
                [(_, epoch, holder, stored)] = await link.run(statements.WRITER, timeout=lease.left)
                if (epoch, holder) != (lease.epoch, lease.holder):
                    raise JournalInUse(f"another runtime has taken over the journal {self}")
                if stored < lease.commits:
                    raise JournalError(f"the database has lost commits to {self}: failover must be synchronous")
                if stored == number:
                    # Only the reply was lost. An empty commit after it proves that it has reached any replica too.
                    lease.commits, payload = number, b"{}"
                    continue
                with anyio.move_on_after(lease.left):
                    if unsafe := (await self._survey(link))[1]:
                        raise JournalError(unsafe[0])
            except JournalUnreachable as error:
                lease.trouble = str(error)
            await anyio.sleep(min(_RETRY_AFTER, lease.left))

    async def watch(self, step_down: Callable[[JournalError], None]) -> None:
        lease = self._lease
        while lease is not None and lease is self._lease:
            try:
                lease.check()
                if lease.age >= (every := min(_RENEW_EVERY, lease.seconds / 6)):
                    await self.write({})
                if self.predecessor:
                    with suppress(JournalUnreachable):
                        urgent = self._link("urgent")
                        self._note_predecessors(await urgent.run(statements.PREDECESSORS, [lease.badge], _GLANCE))
                if await self._should_hand_over():
                    step_down(JournalInUse(f"the journal {self} was handed to a daemon that leads fewer accounts"))
            except JournalError:
                if lease is self._lease:
                    raise
                return
            await anyio.sleep(max(every - lease.age, 0.01))

    async def _should_hand_over(self) -> bool:
        """Once only to each standby, so that one that cannot run the account does not keep interrupting it."""
        share, name = self.share, self.address.name
        if share is None or len(share.leading) < 2 or time.monotonic() < share.quiet_until:
            return False
        with suppress(JournalUnreachable):
            asked = [share.daemon, len(share.leading) - 2, SETTLED_AFTER]
            for (daemon,) in await self._link("urgent").run(statements.IDLER, asked, _GLANCE):
                if (name, daemon) not in share.offered and time.monotonic() >= share.quiet_until:
                    share.offered.add((name, daemon))
                    share.quiet_until = time.monotonic() + SETTLED_AFTER
                    return True
        return False

    async def query(self, sql: str, parameters: Row = (), *, urgent: bool = False) -> Sequence[Row]:
        link, lease = self._link("urgent" if urgent else "reader"), self._lease
        give_up_at = anyio.current_time() + self.address.lease
        while True:
            try:
                return await link.run(sql, parameters)
            except JournalUnreachable:
                if lease is not None:
                    lease.check()
                if lease is None or anyio.current_time() >= give_up_at:
                    raise
            await anyio.sleep(_RETRY_AFTER)

    def _link(self, name: str) -> Link:
        if name not in self._links:
            raise JournalUnreachable(f"the journal {self} is closed")
        return self._links[name]

    async def exists(self) -> bool:
        with closing(Link(self.address)) as link:
            return (await self._survey(link))[0]

    async def open_snapshot(self) -> None:
        link = Link(self.address, reconnects=False)
        self._links = {"reader": link, "urgent": link}
        [(version, *_)] = await link.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {statements.WRITER}")
        self.check_format(version)

    async def damage(self) -> list[str]:
        return (await self._survey(self._link("reader")))[1]

    async def sync_seconds(self) -> float:
        with closing(Link(self.address)) as link:
            if unsafe := (await self._survey(link))[1]:
                raise JournalError(unsafe[0])
            began = time.perf_counter()
            for _ in range(5):
                await link.run(statements.SYNC)
            return (time.perf_counter() - began) / 5

    @asynccontextmanager
    async def staging(self) -> AsyncIterator["PostgresStore"]:
        staged = PostgresStore(replace(self.address, name=f"staged-{secrets.token_hex(8)}", lease=60.0))
        try:
            yield staged
        finally:
            with anyio.CancelScope(shield=True), suppress(JournalError), closing(Link(self.address)) as link:
                await link.run(f"DROP SCHEMA IF EXISTS {staged.address.schema} CASCADE", timeout=_OPEN_TIMEOUT)

    async def install(self, staged: Self) -> str | None:
        kept = replace(self.address, name=f"{self.address.name[:22]}-{time.time_ns() // 10**6}")
        swap = statements.swap(self.address.schema, staged.address.schema, kept.schema)
        with closing(Link(self.address)) as link:
            existed = (await self._survey(link))[0]
            if not existed:
                await link.run(statements.create(self.address.schema))
            # Holding the lease keeps a standby out, and fences a frozen leader, while the schemas change places.
            holder = secrets.token_hex(12)
            if not await link.run(statements.CLAIM, [holder, self.address.lease, "", 0]):
                raise JournalInUse(f"the journal {self} is in use: another runtime holds its lease")
            await link.run(swap if existed else f"{swap}; DROP SCHEMA {kept.schema} CASCADE")
        return str(kept) if existed else None
