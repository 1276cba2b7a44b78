"""Agents' tokens for a real daemon, and the broker's records to judge them by."""

from tests.daemon.rig import TOKENS, alpaca

SYMBOLS = [f"S{letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
_AGENTS = """
other = { secret = "other-secret", role = "agent", budget = { orders = 100, notional = 1e6 } }
three = { secret = "three-secret", role = "agent", budget = { orders = 3, notional = 1e6 } }
thrifty = { secret = "thrifty-secret", role = "agent", budget = { orders = 100, notional = 1000 } }
[tokens.once]
secret = "once-secret"
role = "agent"
budget = { orders = 100, notional = 1e6 }
run_budget = { orders = 1 }
run = "monday"
"""


def config(broker):
    return alpaca("main", broker.url) + TOKENS + _AGENTS


def buy(symbol, quantity=10, **more):
    return {"symbol": symbol, "side": "buy", "quantity": quantity} | more


def sent(broker, *symbols):
    with broker.locked() as truth:
        return [(order.side, order.quantity) for order in truth.orders if order.symbol in symbols]


def issue(daemon, terms, token="agent"):
    return daemon.call("POST", "/issued-keys", terms, token).json()


def place(daemon, key, token="agent", terms=None):
    reply = daemon.call("PUT", f"/intents/{key}", terms, token)
    return daemon.call("GET", f"/intents/{key}?wait=30").json() if reply.is_success else reply.json()
