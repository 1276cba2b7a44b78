"""Carries out a `Twap`."""

import anyio
from msgspec.structs import replace

from tradeonce.actors.forms.parent import FILLED, OUT_OF_TIME, Parent, never_left
from tradeonce.actors.forms.planning import instrument_of
from tradeonce.actors.forms.sizing import slice_sizes
from tradeonce.actors.forms.terms import Twap
from tradeonce.actors.intent import Intent
from tradeonce.actors.progress import Progress, Verdict
from tradeonce.actors.states import IntentState

_STOPS_IT = (IntentState.DENIED, IntentState.REJECTED, IntentState.SATISFIED)


async def work(parent: Parent, twap: Twap) -> Verdict:
    """One slice is out at a time, so an unknown one pauses the rest. Each is timed from the one before, never from the
    start, so time lost to a restart lengthens the whole instead of causing a burst."""
    sizes = slice_sizes(twap, await instrument_of(parent.engine, twap), parent.plan.slices)
    interval = twap.duration / len(sizes)

    def next_slice(key: str) -> Intent | Verdict:
        children = _spent(parent)
        # A slice counts for its full size or, if the broker overfilled it, for what it traded.
        left = twap.quantity - sum(max(child.filled, child.intent.quantity) for child in children)
        if left <= 0 or len(children) >= len(sizes):
            return _ending(twap, children)
        if parent.time_left <= 0:
            return replace(OUT_OF_TIME, reason=f"{_traded(twap, children)} by its deadline")
        terms = {"limit_price": twap.limit_price, "cancel_after": max(interval, 1.0)} if twap.limit_price else {}
        return twap.order(key, twap.side, min(sizes[len(children)], left), reduce_only=twap.reduce_only, **terms)

    while True:
        await parent.settled()
        if children := list(parent.children.values()):
            last = children[-1]
            if last.code != "traded_outside" and (last.state in _STOPS_IT or last.code == "cut"):
                return Verdict(last.state, last.code, f"{_traded(twap, children)}; its last slice: {last.reason}")
            if len(_spent(parent)) < len(sizes):
                began = max((order.sent_at or last.created_at for order in last.orders), default=last.created_at)
                due = anyio.current_time() + min(began + interval - parent.engine.now(), interval)
                while (wait := due - anyio.current_time()) > 0:
                    await parent.pause(wait)
        if not parent.live and (verdict := await parent.start(next_slice)):
            return verdict


def _spent(parent: Parent) -> list[Progress]:
    """The slices that had their chance. One that an outage kept from the broker is made again."""
    return [
        child
        for child in parent.children.values()
        if child.filled or not (never_left(child) or (child.code == "cancelled" and not child.orders[-1].broker_id))
    ]


def _traded(twap: Twap, children: list[Progress]) -> str:
    return f"{sum(child.filled for child in children)} of {twap.quantity} traded"


def _ending(twap: Twap, children: list[Progress]) -> Verdict:
    filled = sum(child.filled for child in children)
    claimed = sum(child.verdict.claimed for child in children if child.verdict)
    if filled >= twap.quantity:
        return FILLED
    if filled + claimed >= twap.quantity:
        reason = f"{_traded(twap, children)}, and the rest was traded outside tradeonce"
        return Verdict(IntentState.SATISFIED, "traded_outside", reason)
    return Verdict(IntentState.EXPIRED, "unfilled_slices", f"{_traded(twap, children)} within the slices' time")
