"""What Kite accepts, and how an order is written for it."""

from decimal import Decimal
from urllib.parse import urlencode

from tradeonce.actors.errors import Unsupported
from tradeonce.actors.intent import Intent
from tradeonce.actors.values import choice, number
from tradeonce.actors.venue import Ticket
from tradeonce.adapters.kite import names, times
from tradeonce.adapters.wire.amounts import digits

_OPTIONS = ("product", "market_protection", "variety")
_AUTOMATIC = Decimal(-1)


def listing(intent: Intent) -> str:
    option = (intent.venue_options or {}).get("product")
    if option is None:
        return intent.symbol
    (symbol, written), product = names.split(intent.symbol), str(option).upper()
    if product not in names.PRODUCTS:
        raise Unsupported(f"the product on Kite is one of {', '.join(names.PRODUCTS)}, not {option!r}")
    if written not in (None, product):
        raise Unsupported(f"the symbol {intent.symbol} and the product {product} disagree")
    return symbol + names.parse(f"{symbol}:{product}").suffix


def check(intent: Intent) -> None:
    if intent.post_only:
        raise Unsupported("Kite has no post_only orders")
    if intent.time_in_force not in (None, "day", "ioc"):
        raise Unsupported(f"time_in_force on Kite is day or ioc, not {intent.time_in_force}")
    for name in intent.venue_options or ():
        if name not in _OPTIONS:
            raise Unsupported(f"Kite has no venue option {name!r}; it has {', '.join(_OPTIONS)}")
    _protection(intent)
    _variety(intent, 0)


def request(ticket: Ticket, now: float) -> str:
    """The path and the form, with a space between."""
    intent, name = ticket.intent, names.parse(listing(ticket.intent))
    limit, stop = intent.limit_price, intent.stop_price
    if ticket.quantity % 1:
        raise Unsupported(f"quantity on Kite is a whole number, not {ticket.quantity}")
    form = {
        "exchange": name.exchange,
        "tradingsymbol": name.ticker,
        "transaction_type": intent.side.upper(),
        "quantity": str(int(ticket.quantity)),
        "order_type": ("SL" if limit else "SL-M") if stop else ("LIMIT" if limit else "MARKET"),
        "product": name.product,
        "validity": (intent.time_in_force or "day").upper(),
        "tag": ticket.client_id,
    }
    for field, value in (("price", limit), ("trigger_price", stop), ("market_protection", _protection(intent))):
        if value is not None:
            form[field] = digits(value, 2)
    return f"/orders/{_variety(intent, now)} {urlencode(form)}"


def _protection(intent: Intent) -> Decimal | None:
    given = (intent.venue_options or {}).get("market_protection")
    if given is None:
        return None if intent.limit_price else _AUTOMATIC
    if intent.limit_price:
        raise Unsupported("market_protection is for an order without a limit_price")
    percent = number("market_protection", given)
    if percent != _AUTOMATIC and not 0 < percent <= 100:
        raise Unsupported(f"market_protection is a percentage above 0 and up to 100, or -1 for automatic, not {given}")
    return percent


def _variety(intent: Intent, now: float) -> str:
    usual = "amo" if intent.wait_for_open and not times.in_usual_hours(now) else "regular"
    return choice("variety", (intent.venue_options or {}).get("variety", usual), ("regular", "amo"))
