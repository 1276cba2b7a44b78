"""`tradeonce serve`: accounts behind an HTTP API, with metrics and alerts."""
