"""Carries out a `Twap`."""

import anyio

from tradeonce.actors.forms.parent import FILLED, OUT_OF_TIME, Parent, ending_of
from tradeonce.actors.forms.planning import instrument_of
from tradeonce.actors.forms.sizing import slice_sizes
from tradeonce.actors.forms.terms import Twap
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.states import IntentState


async def work(parent: Parent, twap: Twap) -> Verdict:
    """One slice is out at a time, so an unknown one pauses the rest. Each is timed from the one before, never from the
    start, so time lost to a restart lengthens the whole instead of causing a burst."""
    sizes = slice_sizes(twap, await instrument_of(parent.engine, twap))
    interval = twap.duration / len(sizes)

    def next_slice(key: str) -> Intent | Verdict:
        children = list(parent.children.values())
        # A slice counts for its full size or, if the broker overfilled it, for what it traded.
        left = twap.quantity - sum(max(child.filled, child.intent.quantity) for child in children)
        if left <= 0 or len(children) >= len(sizes):
            return _ending(twap, children)
        if parent.time_left <= 0:
            return OUT_OF_TIME
        terms = {"limit_price": twap.limit_price, "cancel_after": max(interval, 1.0)} if twap.limit_price else {}
        return twap.order(key, twap.side, min(sizes[len(children)], left), reduce_only=twap.reduce_only, **terms)

    while True:
        await parent.settled()
        if children := list(parent.children.values()):
            last = children[-1]
            if last.state in (IntentState.DENIED, IntentState.REJECTED, IntentState.SATISFIED) or last.code == "cut":
                return ending_of(last)
            if len(children) < len(sizes):
                began = max((order.sent_at or last.created_at for order in last.orders), default=last.created_at)
                due = anyio.current_time() + min(began + interval - parent.engine.now(), interval)
                while (wait := due - anyio.current_time()) > 0:
                    await parent.pause(wait)
        if not parent.live and (verdict := await parent.start(next_slice)):
            return verdict


def _ending(twap: Twap, children: list[Progress]) -> Verdict:
    filled = sum(child.filled for child in children)
    if filled >= twap.quantity:
        return FILLED
    return Verdict(
        IntentState.EXPIRED, "unfilled_slices", f"{filled} of {twap.quantity} traded within the slices' time"
    )
