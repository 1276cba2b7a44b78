"""The journal actor: gathers what turns write, commits it in groups, and only then lets its effects happen (S1)."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import anyio
import msgspec

from tradeonce.actors.errors import JournalError
from tradeonce.actors.mailroom import Mailroom, Signal
from tradeonce.actors.progress import Progress
from tradeonce.actors.records import Entry, Record
from tradeonce.actors.store import Batch, Recovery, Store

_T = TypeVar("_T")

Listener = Callable[[list[Entry]], None]
_Effects = list[tuple[Callable[[Progress, Any], None], Progress, Any]]

_EMPTY = Batch()
_WORTH_SPLITTING = 24
_encode = msgspec.json.Encoder().encode


class _Group(msgspec.Struct, frozen=True):
    batch: Batch
    effects: _Effects
    synced: anyio.Event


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
        self._effects: _Effects = []
        self._batch = Batch()
        self._dirty = False
        self._work = Signal()
        self._synced: anyio.Event | None = None
        self._groups: deque[_Group] = deque()
        self._landed = 0
        """1 while the first group is durable but not yet released."""
        self._under_way = Signal()
        self._split_at = 0
        self._seq = recovery.last_seq
        self.closed = False
        self.committed = Signal()
        self.committed_seq = recovery.last_seq
        self.sealed = self.commits = 0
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
        return not self._dirty and not self._groups

    @property
    def backlog(self) -> int:
        return len(self._batch.intents)

    def set(self, name: str, fact: object) -> None:
        """Store a fact as it stands when the commit begins. None removes it."""
        self._facts[name] = fact
        if not self._dirty:
            self._dirty = True
            self._work.wake()

    def record(self, *records: Record) -> None:
        """Write records that belong to no intent."""
        self._seq += len(records)
        self.batch.entries.append(Entry(self._seq, self._now(), 0, None, list(records)))

    def write(
        self, progress: Progress, at: float, records: list[Record], then: Callable[[Progress, _T], None], effects: _T
    ) -> Batch:
        """Write an intent's step, and have `then` called with it once it is durable."""
        batch = self._batch
        batch.intents[progress.number] = progress
        if records:
            self._seq += len(records)
            batch.entries.append(Entry(self._seq, at, progress.number, progress.intent.key, records))
        self._effects.append((then, progress, effects))
        if not self._dirty:
            self._dirty = True
            self._work.wake()
        elif len(self._effects) == self._split_at and not self._groups:
            self._mailroom.post(self._seal)
        return batch

    def syncing(self) -> anyio.Event | None:
        """Set when everything written so far is durable, or the journal is closed. None if that is so already."""
        if self.closed:
            return None
        if self._dirty:
            self._synced = self._synced or anyio.Event()
            return self._synced
        return self._groups[-1].synced if self._groups else None

    def close(self) -> None:
        """Commit nothing more, and wake those who wait."""
        self.closed = True
        for event in (self._synced, *(group.synced for group in self._groups)):
            if event is not None:
                event.set()
        self.committed.wake()

    def _seal(self) -> None:
        for name, fact in self._facts.items():
            self._batch.facts[name] = None if fact is None else _encode(fact).decode()
        self._groups.append(_Group(self._batch, self._effects, self._synced or anyio.Event()))
        self._batch, self._effects, self._facts, self._synced, self._dirty = Batch(), [], {}, None, False
        self.sealed += 1

    async def run(self) -> None:
        """Callers that all wait for one commit would leave the loop idle during it, and the disk idle after it. So a
        large group that finds the disk idle is split, and each half then works while the other is being written."""
        groups = self._groups
        while not self.closed:
            if len(groups) == self._landed:
                if not self._dirty:
                    await self._work.wait()
                    continue
                self._seal()
            group = groups[self._landed]
            if group.batch != _EMPTY:
                group.batch.under_way = self._under_way.wake if self._landed else None
                began = anyio.current_time()
                # A cancelled wait does not stop a commit, so its outcome must be waited for.
                with anyio.CancelScope(shield=True):
                    await self._store.commit(group.batch)
                self.commit_seconds = anyio.current_time() - began
            self.commits += 1
            self._split_at = len(group.effects) // 2 if len(group.effects) >= _WORTH_SPLITTING else 0
            more = self._dirty or len(groups) > self._landed + 1
            self._release()
            self._landed = 1
            if not (more and self._store.needs_gil and len(group.effects) >= _WORTH_SPLITTING // 2):
                self._release()

    async def release_when_under_way(self) -> None:
        """The work that a commit releases would keep the GIL from the next commit's thread, so that goes first."""
        while True:
            await self._under_way.wait()
            self._release()

    def _release(self) -> None:
        if self._landed:
            self._landed = 0
            group = self._groups.popleft()
            self._mailroom.post(self._carry_out, group)
            group.synced.set()

    def _carry_out(self, group: _Group) -> None:
        for then, progress, effects in group.effects:
            then(progress, effects)
        if entries := group.batch.entries:
            self.committed_seq = entries[-1].seq
            self.committed.wake()
            self._listener(entries)
