"""The journal actor: gathers what turns write, commits it in groups, and only then lets its effects happen (S1)."""

from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

import anyio
import msgspec

from tradeonce.actors.errors import JournalError
from tradeonce.actors.mailroom import Mailroom, Signal
from tradeonce.actors.records import Entry, Record
from tradeonce.actors.store import Batch, Recovery, Store

_Args = TypeVarTuple("_Args")
_T = TypeVar("_T")

Listener = Callable[[list[Entry]], None]


class Journal:
    def __init__(
        self, store: Store, recovery: Recovery, mailroom: Mailroom, now: Callable[[], float], listener: Listener
    ) -> None:
        self._store = store
        self._mailroom = mailroom
        self._now = now
        self._listener = listener
        self._recovered = recovery.facts
        self._facts: dict[str, object] = {}
        self._effects: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self._batch = Batch()
        self._dirty = False
        self._work = Signal()
        self._synced: anyio.Event | None = None
        self._syncing: anyio.Event | None = None
        self._seq = recovery.last_seq
        self.closed = False
        self.committed = Signal()
        self.committed_seq = recovery.last_seq
        self.commits = 0
        self.commit_seconds = 0.0
        """How long the last commit took."""

    def facts(self, prefix: str, kind: type[_T]) -> dict[str, _T]:
        """Hand over the recovered facts whose names start so, without that prefix."""
        names = [name for name in self._recovered if name.startswith(prefix)]
        try:
            return {name[len(prefix) :]: msgspec.json.decode(self._recovered.pop(name), type=kind) for name in names}
        except msgspec.DecodeError as error:
            raise JournalError(f"the journal is damaged: {prefix} cannot be read: {error}") from None

    @property
    def batch(self) -> Batch:
        """The next commit. Whatever one turn adds to it is stored together."""
        if not self._dirty:
            self._dirty = True
            self._work.wake()
        return self._batch

    @property
    def idle(self) -> bool:
        return not self._dirty and self._syncing is None

    @property
    def backlog(self) -> int:
        return len(self._batch.intents)

    def set(self, name: str, fact: object) -> None:
        """Store a fact as it stands when the commit begins. None removes it."""
        self._facts[name] = fact
        self.batch.facts[name] = None

    def append(self, at: float, number: int, key: str | None, records: list[Record]) -> None:
        self._seq += len(records)
        entries = self.batch.entries
        if entries and (last := entries[-1]).number == number and last.at == at:
            entries[-1] = Entry(self._seq, at, number, key, last.records + records)
        else:
            entries.append(Entry(self._seq, at, number, key, records))

    def record(self, *records: Record) -> None:
        self.append(self._now(), 0, None, list(records))

    def then(self, effect: Callable[[*_Args], object], *args: *_Args) -> None:
        """Run `effect` once everything written so far is durable."""
        self._effects.append((effect, args))
        if not self._dirty:
            self._dirty = True
            self._work.wake()

    async def synced(self) -> None:
        """Wait until everything written so far is durable, or the journal is closed."""
        if self.closed:
            return
        if self._dirty:
            self._synced = self._synced or anyio.Event()
            await self._synced.wait()
        elif self._syncing is not None:
            await self._syncing.wait()

    def close(self) -> None:
        """Commit nothing more, and wake those who wait."""
        self.closed = True
        for event in (self._synced, self._syncing):
            if event is not None:
                event.set()
        self.committed.wake()

    async def run(self) -> None:
        while not self.closed:
            if not self._dirty:
                await self._work.wait()
                continue
            batch, effects, facts = self._batch, self._effects, self._facts
            self._batch, self._effects, self._facts, self._dirty = Batch(), [], {}, False
            done = self._syncing = self._synced or anyio.Event()
            self._synced = None
            for name, fact in facts.items():
                if fact is not None:
                    batch.facts[name] = msgspec.json.encode(fact).decode()
            if batch != self._batch:
                began = anyio.current_time()
                # A cancelled wait does not stop a commit, so its outcome must be waited for.
                with anyio.CancelScope(shield=True):
                    await self._store.commit(batch)
                self.commit_seconds = anyio.current_time() - began
                self.commits += 1
            self._syncing = None
            self._mailroom.post(self._release, batch.entries, effects)
            done.set()

    def _release(self, entries: list[Entry], effects: list[tuple[Callable[..., object], tuple[Any, ...]]]) -> None:
        for effect, args in effects:
            effect(*args)
        if entries:
            self.committed_seq = entries[-1].seq
            self.committed.wake()
            self._listener(entries)
