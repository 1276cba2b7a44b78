"""Zerodha's own client must be able to read everything that the dialect says."""

import os
import subprocess
import sys
from pathlib import Path


def test_kiteconnect_logs_in_trades_and_hears_pushes(server):
    with server.locked() as broker:
        broker.set_position("NSE:INFY", 100)
    script = Path(__file__).with_name("official_client.py")
    subprocess.run([sys.executable, script, server.url], check=True, env=os.environ | {"no_proxy": "127.0.0.1"})
    with server.locked() as broker:
        assert [order.status for order in broker.orders] == ["filled", "cancelled"]
        assert broker.positions == {"NSE:INFY": 90}
