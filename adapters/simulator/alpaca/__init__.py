"""Alpaca's Trading API, as a dialect of the simulated broker."""

from tradeonce.adapters.simulator.alpaca.routes import AlpacaDialect

__all__ = ["AlpacaDialect"]
