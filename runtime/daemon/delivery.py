"""Getting each alert and its all-clear to every webhook, at least once and in that order."""

import logging
import time
from collections.abc import Awaitable, Callable, Collection

import anyio
from msgspec import Struct

from tradeonce.actors.records import Alert, AllClear
from tradeonce.adapters.alert_sinks import Undelivered
from tradeonce.daemon.config import Alerting

log = logging.getLogger("tradeonce")

Notice = Alert | AllClear

LONGEST_QUEUE = 1000
_TICK = 0.25
_LONGEST_REST = 60.0
_PATIENCE = 6


class Outbox(Struct):
    """One webhook's state. `open` is the alerts that it has been given, or will be, with no all-clear after them."""

    queue: list[Notice] = []
    open: dict[str, Alert] = {}

    def add(self, notice: Notice, now: float, page_after: float) -> None:
        if isinstance(notice, Alert):
            if notice.name not in self.open:
                self.open[notice.name] = notice
                self.queue.append(notice)
        elif alert := self.open.pop(notice.name, None):
            if alert in self.queue and (_held(alert, now, page_after) or len(self.queue) > LONGEST_QUEUE):
                self.queue.remove(alert)
            else:
                self.queue.append(notice)

    def catch_up(self, standing: Collection[Alert], now: float, page_after: float) -> None:
        """Make up for whatever was raised or cleared while nobody was listening."""
        for alert in [alert for alert in self.open.values() if alert not in standing]:
            self.add(AllClear(alert.name, alert.code, f"this has ended: {alert.text}", alert.since), now, page_after)
        for alert in standing:
            self.add(alert, now, page_after)

    def due(self, now: float, page_after: float, resting: Collection[str] = ()) -> Notice | None:
        return next((one for one in self.queue if one.name not in resting and not _held(one, now, page_after)), None)


def _held(notice: Notice, now: float, page_after: float) -> bool:
    return isinstance(notice, Alert) and notice.code == "unresolved" and now < notice.since + page_after


class Courier:
    """`save` stores the outboxes. Webhooks may come and go with each reading of the config."""

    def __init__(
        self,
        account: str,
        alerting: Callable[[], Alerting],
        failed: Callable[[], None],
        now: Callable[[], float] = time.time,
    ) -> None:
        self._account, self._alerting, self._failed, self._now = account, alerting, failed, now
        self._standing: dict[str, Alert] = {}
        self._boxes: dict[str, Outbox] = {}
        self._busy: set[str] = set()
        self._changed = False

    def restore(self, boxes: dict[str, Outbox], standing: Collection[Alert]) -> None:
        self._boxes, self._standing = boxes, {alert.name: alert for alert in standing}
        for box in boxes.values():
            box.catch_up(standing, self._now(), self._alerting().page_after)

    def add(self, notice: Notice) -> None:
        self._match_webhooks()
        if isinstance(notice, Alert):
            self._standing[notice.name] = notice
        else:
            self._standing.pop(notice.name, None)
        for box in self._boxes.values():
            box.add(notice, self._now(), self._alerting().page_after)
            self._changed = True

    def _match_webhooks(self) -> None:
        alerting = self._alerting()
        if self._boxes.keys() != alerting.webhooks.keys():
            self._boxes = {name: self._boxes.get(name) or Outbox() for name in alerting.webhooks}
            self.restore(self._boxes, list(self._standing.values()))
            self._changed = True

    async def run(self, save: Callable[[dict[str, Outbox]], Awaitable[None]] | None = None) -> None:
        async with anyio.create_task_group() as tasks:
            while True:
                self._match_webhooks()
                if self._changed and save:
                    self._changed = False
                    await save(self._boxes)
                for name, box in self._boxes.items():
                    if box.queue and name not in self._busy:
                        self._busy.add(name)
                        tasks.start_soon(self._empty, name, box)
                await anyio.sleep(_TICK)

    async def _empty(self, name: str, box: Outbox) -> None:
        """Each alert backs off by itself, so one that the webhook always refuses holds up no other."""
        failed: dict[Notice, tuple[int, float]] = {}
        while box.queue and self._boxes.get(name) is box:
            resting = {notice.name for notice, (_, until) in failed.items() if until > anyio.current_time()}
            if notice := box.due(self._now(), self._alerting().page_after, resting):
                if await self._send(name, box, notice):
                    continue
                tries = failed.get(notice, (0, 0.0))[0] + 1
                failed[notice] = tries, anyio.current_time() + min(0.25 * 2 ** min(tries, 10), _LONGEST_REST)
                # If it takes the next word on that alert, it is up, and it is this message that it will not have.
                later = [one for one in box.queue if one.name == notice.name and one != notice]
                if tries >= _PATIENCE and later and await self._send(name, box, later[0]) and notice in box.queue:
                    log.error("the webhook %s will not take a message about %s, which is dropped", name, notice.code)
                    box.queue.remove(notice)
                failed = {one: rest for one, rest in failed.items() if one in box.queue}
            await anyio.sleep(_TICK)
        self._busy.discard(name)

    async def _send(self, name: str, box: Outbox, notice: Notice) -> bool:
        if (webhook := self._alerting().webhooks.get(name)) is None:
            return False
        try:
            await webhook.send(self._account, notice)
        except Exception as error:
            self._failed()
            why = error if isinstance(error, Undelivered) else f"of a {type(error).__name__}"
            log.warning("the webhook %s was not told of %s, because %s; trying again", name, notice.code, why)
            return False
        if notice in box.queue:
            box.queue.remove(notice)
        self._changed = True
        return True
