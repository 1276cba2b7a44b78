"""Binance's Spot API, as a dialect of the simulated broker."""

from tradeonce.adapters.simulator.binance.routes import BinanceDialect

__all__ = ["BinanceDialect"]
