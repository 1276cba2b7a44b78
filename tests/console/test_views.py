"""What the console reads, without a browser."""

import socket

import httpx
import pytest

from tests.daemon.rig import until
from tradeonce import Limits
from tradeonce.console.series import POINTS, SPANS, Series


def test_pages_carry_the_policy_and_views_need_a_token_for_the_whole_account(desk):
    with httpx.Client(base_url=desk.url, trust_env=False, verify=False) as http:
        for path in ("/", "/console/main.js", "/console/base.css"):
            policy = http.get(path).raise_for_status().headers["content-security-policy"]
            assert "default-src 'none'" in policy
            assert "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy
        assert http.get("/console/pages.py").status_code == 404
    for view in ("overview", "blotter", "intent"):
        assert [desk.get(view, token).status_code for token in ("wrong", "tied", "narrow")] == [401, 403, 403]
    bad = desk.get("overview", span=5), desk.get("blotter", before="x"), desk.get("intent"), desk.get("other")
    assert [reply.status_code for reply in bad] == [422] * 4
    may = set(desk.get("overview", "trader").json()["may"])
    assert may & {"cancel", "halt", "resolve"} == {"cancel"}


def test_paging_shows_every_order_once(desk):
    for number in range(30):
        desk.buy(f"k{number}", 1)
        desk.do(desk.broker.trade, "MSFT", "buy", 1)
    until(lambda: len(desk.do(desk.rt.external_orders)) == 30)
    names, query = [], {}
    while query is not None:
        page = desk.get("blotter", **{name: value for name, value in query.items() if value is not None}).json()
        names, query = names + [row["name"] for row in page["rows"]], page["older"]
        desk.buy(f"later{len(names)}", 1)
    outside = [order.broker_id for order in desk.do(desk.rt.external_orders)]
    assert sorted(names) == sorted([f"k{number}" for number in range(30)] + outside)

    order = desk.status("k3").orders[0]
    for name, expected in ((order.client_id, "k3"), (order.broker_id, "k3"), (outside[0], outside[0])):
        assert [row["name"] for row in desk.get("blotter", search=name).json()["rows"]] == [expected]


def test_usage_follows_each_scope_of_the_limits(desk):
    limits = Limits(
        max_position=500,
        max_gross_notional=100_000,
        max_open_orders=9,
        per_symbol={"MSFT": Limits(max_position=50)},
        per_strategy={"one": Limits(max_position=200), "two": Limits(max_position=300)},
    )
    desk.do(desk.rt.set_limits, limits)
    desk.buy("held", 10, strategy="one")
    desk.buy("resting", 20, limit_price=50, strategy="two")
    desk.buy("other", 5, "MSFT")
    desk.lose("lost", 100, strategy="one")
    overview = desk.get("overview").json()
    assert {
        (one["name"], one["strategy"]): [float(one[part]) for part in ("limit", "used", "working", "unknown")]
        for one in overview["figures"]["usages"]
    } == {
        ("Gross notional", None): [100_000, 13_500, 12_000, 10_000],
        ("Open orders", None): [9, 2, 2, 1],
        ("AAPL long", None): [500, 130, 120, 100],
        ("MSFT long", None): [50, 5, 0, 0],
        ("AAPL long", "one"): [200, 110, 100, 100],
        ("AAPL long", "two"): [300, 20, 20, 0],
    }
    desk.do(desk.rt.resolve, "lost")
    whole = desk.get("overview").json()["chart"]["whole"]
    assert (whole["latency"]["count"], whole["unknown"], whole["resolve"]["count"]) == (4, 1, 1)


def test_a_book_that_has_not_been_read_for_long_is_a_concern(desk):
    assert desk.get("overview").json()["concerns"] == []
    desk.do(desk.broker.faults.outage)
    desk.ahead = 300
    assert [one["urgent"] for one in desk.get("overview").json()["concerns"] if one["name"] == "stale"] == [True]


def test_a_reader_that_leaves_mid_burst_is_let_go(desk, caplog):
    for number in range(100):
        desk.buy(f"k{number}", 1)
    request = b"GET /v1/accounts/main/events HTTP/1.1\r\nhost: x\r\nauthorization: Bearer reader-secret\r\n\r\n"
    for _ in range(5):
        with socket.create_connection(("127.0.0.1", httpx.URL(desk.url).port)) as reader:
            reader.sendall(request)
            assert any(line.startswith(b"data:") for line in reader.makefile("rb"))
    until(lambda: not desk.rt._running().followers)
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


def test_series_are_accurate_and_bounded():
    series = Series()
    for at in range(0, 200_000, 5):
        series.replied(at, (at // 5 % 100 + 1) / 1000, unknown=at % 50 == 0)
    for span in SPANS:
        chart = series.chart(span, 199_999)
        assert len(chart.points) == POINTS
        assert chart.whole.latency.count == sum(point.latency.count for point in chart.points)
        assert chart.whole.unknown == chart.whole.latency.count // 10
        assert chart.whole.latency.count == pytest.approx(span / 5, rel=0.02)
        assert len(series._spans[span]) == POINTS
    assert (chart.whole.latency.median, chart.whole.latency.p99) == pytest.approx((0.05, 0.099), rel=0.03)
    assert series.chart(SPANS[0], 300_000).whole.latency is None
