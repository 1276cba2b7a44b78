"""The ordinary way: send the order, and if no readable answer comes, send it again."""

import time
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

import httpx

from tradeonce.demo.plan import KEY, SECRET, Belief, Decision

ATTEMPTS = 4


def trade(url: str, decisions: Iterable[Decision]) -> Belief:
    positions: dict[str, Decimal] = defaultdict(Decimal)
    unknown = []
    headers = {"APCA-API-KEY-ID": KEY, "APCA-API-SECRET-KEY": SECRET}
    with httpx.Client(base_url=url, headers=headers, timeout=1, trust_env=False) as client:
        for decision in decisions:
            if _place(client, decision):
                positions[decision.symbol] += decision.quantity
            else:
                unknown.append(decision.key)
    return Belief(positions, unknown)


def _place(client: httpx.Client, decision: Decision) -> bool:
    order = {
        "symbol": decision.symbol,
        "qty": str(decision.quantity),
        "side": "buy",
        "type": "market",
        "time_in_force": "day",
    }
    for attempt in range(ATTEMPTS):
        try:
            client.post("/v2/orders", json=order).raise_for_status().json()
        except (httpx.HTTPError, ValueError):
            time.sleep(0.05 * 2**attempt)
        else:
            return True
    return False
