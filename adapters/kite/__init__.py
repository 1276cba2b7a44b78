"""Zerodha's Kite Connect v3: Indian stocks, and their futures and options."""

from tradeonce.adapters.kite.venue import Kite

__all__ = ["Kite"]
