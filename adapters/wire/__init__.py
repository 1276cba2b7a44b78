"""What every venue adapter shares: addresses, HTTP, WebSocket and redaction."""
