"""One broker-side order, and how the broker's facts merge into it.

The merge gives the same order whichever way round the facts arrive and however often they repeat (F1, F2).
"""

from decimal import Decimal

from msgspec import Struct
from msgspec.structs import replace

from tradeonce.actors.states import ACKNOWLEDGED, ENDED, FILLED, LIVE, PARTIALLY_FILLED, OrderState
from tradeonce.actors.values import EXACT, ZERO
from tradeonce.actors.venue import Execution, Report


class Fill(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    id: str
    quantity: Decimal
    price: Decimal
    at: float
    amends: str | None = None
    fee: Decimal = ZERO
    """What the venue took from the holding itself."""


class Total(Struct, frozen=True, array_like=True, gc=False):
    """A cumulative quantity that the broker reported."""

    quantity: Decimal
    price: Decimal | None
    at: float


class Order(Struct, frozen=True, omit_defaults=True, gc=False):
    client_id: str | None
    state: OrderState
    quantity: Decimal
    created_at: float
    limit_price: Decimal | None = None
    stop_price: Decimal | None = None
    deadline: float | None = None
    parent: str | None = None
    broker_id: str | None = None
    filled: Decimal = ZERO
    value: Decimal = ZERO
    linked: bool = False
    """It is one of a one-cancels-other pair, and the other order holds the reservation for both."""
    cancelling: bool = False
    unresolved: bool = False
    code: str = ""
    reason: str = ""

    # What the broker has said.
    fills: tuple[Fill, ...] = ()
    total: Total | None = None
    terms_at: float | None = None
    ended: OrderState | None = None
    ended_at: float = 0.0
    detail: str | None = None

    # What we have done, and mean to do next.
    attempts: int = 0
    sends: int = 0
    sent_at: float | None = None
    unknown_since: float | None = None
    resend: bool = False
    checks: int = 0
    check_at: float | None = None

    @property
    def reserved(self) -> Decimal:
        """How much could still trade (X1)."""
        if self.state not in LIVE or self.linked:
            return ZERO
        return EXACT.subtract(self.quantity, self.filled) if self.filled else self.quantity

    @property
    def name(self) -> str:
        return self.client_id or self.broker_id or ""

    @property
    def amended_at(self) -> float | None:
        return max((fill.at for fill in self.fills if fill.amends), default=None)


def first_seen(news: Report | Execution, now: float, client_id: str | None, parent: str | None = None) -> Order:
    """A blank for an order that we did not send, ready for `merge`."""
    return Order(client_id, ACKNOWLEDGED, ZERO, now, parent=parent, broker_id=news.broker_id)


def merge(order: Order, news: Report | Execution) -> tuple[Order, list[Execution]]:
    """The order with the news taken in, and the executions that it had not counted before."""
    fills, fresh = order.fills, []
    for execution in news.executions if isinstance(news, Report) else (news,):
        if not fills or all(fill.id != execution.id for fill in fills):
            fresh.append(execution)
            fee = ZERO
            for holding, moved in execution.moves:
                if holding == execution.holding:
                    fee -= moved
            fills += (Fill(execution.id, execution.quantity, execution.price, execution.at, execution.amends, fee),)

    filled, value, lowered = _tally(fills)
    quantity, limit_price, stop_price = order.quantity, order.limit_price, order.stop_price
    total, terms_at, detail = order.total, order.terms_at, order.detail
    ended, ended_at = order.ended, order.ended_at
    if isinstance(news, Report):
        if news.quantity is not None and (terms_at is None or (news.at, news.quantity) >= (terms_at, quantity)):
            quantity, terms_at = news.quantity, news.at
            limit_price, stop_price = news.limit_price or limit_price, news.stop_price or stop_price
        if news.filled:
            offered = Total(news.filled, news.average_price, news.at)
            if total is None or _rank(offered, lowered) > _rank(total, lowered):
                total = offered
        if news.state in ENDED and (ended is None or (news.at, news.state) > (ended_at, ended)):
            ended, ended_at = news.state, news.at
        detail = news.detail or detail

    if total is not None and (reported := _net(total, lowered) if lowered else total.quantity) > filled:
        if total.price is not None:
            value = reported * total.price
        else:
            value += (reported - filled) * (value / filled if filled else limit_price or stop_price or ZERO)
        filled = reported
    if terms_at is None and order.deadline is None:
        # Nobody has told us this order's size, so it is at least what has traded.
        quantity = max(quantity, filled)

    if filled and filled >= quantity:
        state = FILLED
    elif ended is not None and not (ended is FILLED and any(at >= ended_at for at, _ in lowered)):
        state = ended
    else:
        state = PARTIALLY_FILLED if filled else ACKNOWLEDGED
    merged = replace(
        order,
        state=state,
        broker_id=news.broker_id,
        quantity=quantity,
        limit_price=limit_price,
        stop_price=stop_price,
        filled=filled,
        value=value,
        fills=fills,
        total=total,
        terms_at=terms_at,
        ended=ended,
        ended_at=ended_at,
        detail=detail,
    )
    return merged, fresh


def _tally(fills: tuple[Fill, ...]) -> tuple[Decimal, Decimal, list[tuple[float, Decimal]]]:
    """Quantity and value after corrections, and when and by how much each correction lowered the quantity."""
    filled = value = ZERO
    lowered: list[tuple[float, Decimal]] = []
    amending = len(fills) > 1 and [fill for fill in fills if fill.amends]
    corrections = amending and {fill.amends: fill for fill in sorted(amending, key=_when)}
    for fill in fills:
        if fill.amends:
            continue
        while corrections and (correction := corrections.pop(fill.id, None)):
            if correction.quantity < fill.quantity:
                lowered.append((correction.at, fill.quantity - correction.quantity))
            fill = correction
        filled += fill.quantity
        value += fill.quantity * fill.price
    return filled, value, lowered


def _when(fill: Fill) -> tuple[float, str]:
    return fill.at, fill.id


def _net(total: Total, lowered: list[tuple[float, Decimal]]) -> Decimal:
    """A total less what was busted after it was reported."""
    return total.quantity - sum(quantity for at, quantity in lowered if at >= total.at)


def _rank(total: Total, lowered: list[tuple[float, Decimal]]) -> tuple[Decimal, bool, float]:
    return _net(total, lowered), total.price is not None, total.at
