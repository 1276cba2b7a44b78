"""A simulated broker: one venue-neutral core, its faults, and wire protocols in front of it."""

from tradeonce.adapters.simulator.broker import Broker
from tradeonce.adapters.simulator.faults import Fault, Faults
from tradeonce.adapters.simulator.records import Fee, Listing, Order, Refusal, Request, Trade

__all__ = ["Broker", "Fault", "Faults", "Fee", "Listing", "Order", "Refusal", "Request", "Trade"]
