"""Binance's Spot API."""

from tradeonce.adapters.binance.venue import Binance

__all__ = ["Binance"]
