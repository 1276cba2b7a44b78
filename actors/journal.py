"""The journal actor: gathers what turns write, commits it in groups, and only then lets its effects happen (S1)."""

import math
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


class _Group(msgspec.Struct):
    batch: Batch
    effects: _Effects
    synced: anyio.Event
    durable: bool = False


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
        self._synced: anyio.Event | None = None
        self._groups: deque[_Group] = deque()
        """Sealed and not yet released, oldest first."""
        self._unsent: deque[_Group] = deque()
        self._idle: list[anyio.Event] = []
        self._steps = 0
        """About how many steps have lately been waiting at once."""
        self._enough = self._most = math.inf
        """A second group is sealed once it has enough steps and has stopped growing, or has the most."""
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
            self._wake()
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
            self._wake()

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
            self._wake()
        elif len(self._effects) >= self._enough and len(self._groups) < 2:
            if len(self._effects) >= self._most:
                self._mailroom.post(self._split)
            elif self._idle:
                self._idle.pop().set()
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

    def _wake(self) -> None:
        if self._idle and (self._unsent or not self._groups):
            self._idle.pop().set()

    def _seal(self) -> None:
        for name, fact in self._facts.items():
            self._batch.facts[name] = None if fact is None else _encode(fact).decode()
        group = _Group(self._batch, self._effects, self._synced or anyio.Event())
        self._groups.append(group)
        self._unsent.append(group)
        self._batch, self._effects, self._facts, self._synced, self._dirty = Batch(), [], {}, None, False
        self.sealed += 1

    def _split(self) -> None:
        """Callers that all wait for one commit would leave the loop idle during it, and the disk idle after it. So many
        are kept in two groups, and each works while the other is being written."""
        if len(self._effects) >= self._most and len(self._groups) < 2:
            self._seal()
            self._wake()

    async def run(self) -> None:
        """One for each commit that the store can have under way.

        A store's thread cannot start on a commit while the loop holds the GIL. With the next one queued already, it
        does so as it reports the last, before that one's work is released.
        """
        try:
            await self._commit_groups()
        finally:
            # Ctrl-C can end this task holding a group that was never stored, and then no later one may be.
            self.close()

    async def _commit_groups(self) -> None:
        groups = self._groups
        while not self.closed:
            if self._dirty and not groups:
                self._seal()
            elif not self._unsent and len(groups) == 1 and (steps := len(self._effects)) >= self._enough:
                await anyio.lowlevel.checkpoint()
                if steps == len(self._effects) and len(groups) == 1:
                    self._seal()
                continue
            if not self._unsent:
                self._idle.append(idle := anyio.Event())
                await idle.wait()
                continue
            group = self._unsent.popleft()
            if group.batch != _EMPTY:
                began = anyio.current_time()
                # A cancelled wait does not stop a commit, so its outcome must be waited for.
                with anyio.CancelScope(shield=True):
                    await self._store.commit(group.batch)
                self.commit_seconds = anyio.current_time() - began
            group.durable = True
            steps = len(self._effects) + sum(len(one.effects) for one in groups)
            self._steps = steps = max(steps, self._steps * 15 // 16)
            self._enough, self._most = (steps / 3, steps * 0.55) if steps >= _WORTH_SPLITTING else (math.inf, math.inf)
            while groups and groups[0].durable:
                self.commits += 1
                self._mailroom.post(self._carry_out, group := groups.popleft())
                group.synced.set()

    def _carry_out(self, group: _Group) -> None:
        for then, progress, effects in group.effects:
            then(progress, effects)
        if entries := group.batch.entries:
            self.committed_seq = entries[-1].seq
            self.committed.wake()
            self._listener(entries)
