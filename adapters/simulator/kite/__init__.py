"""Kite Connect v3, as a dialect of the simulated broker."""

from tradeonce.adapters.simulator.kite.routes import KiteDialect

__all__ = ["KiteDialect"]
