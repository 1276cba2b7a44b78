"""Alpaca's Trading API: US stocks and crypto."""

from tradeonce.adapters.alpaca.venue import Alpaca

__all__ = ["Alpaca"]
