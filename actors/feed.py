"""The event feed. It is read back from the journal, so a slow follower never slows trading."""

from collections.abc import AsyncIterator

from tradeonce.actors.errors import JournalError, NotRunning
from tradeonce.actors.records import Entry, Event
from tradeonce.actors.supervisor import Supervisor

_PAGE = 500


async def follow(supervisor: Supervisor, after: int) -> AsyncIterator[Event]:
    supervisor.followers += 1
    try:
        while entries := await _next_entries(supervisor, after):
            for entry in entries:
                for event in entry.events():
                    if event.seq > after:
                        after = event.seq
                        yield event
    finally:
        supervisor.followers -= 1


async def _next_entries(supervisor: Supervisor, after: int) -> list[Entry]:
    """Empty once the runtime has stopped and nothing more can be given without a gap."""
    while True:
        try:
            engine = supervisor.engine
            if engine is None or engine.journal.closed:
                engine = await supervisor.ready()
            if after < engine.journal.committed_seq:
                return await supervisor.wiring.store.entries(after, _PAGE)
        except (NotRunning, JournalError):
            if not supervisor.leaving:
                raise
            await supervisor.stopped.wait()
            rest = [entry for entry in supervisor.last_entries if entry.seq > after]
            return rest if rest and rest[0].seq - len(rest[0].records) <= after else []
        await engine.journal.committed.wait()
