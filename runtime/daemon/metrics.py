"""Prometheus metrics: counted from what each commit holds, and read from the actors at each scrape."""

import logging

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from tradeonce.actors.book import read_book
from tradeonce.actors.controls import read_health
from tradeonce.actors.engine import Engine
from tradeonce.actors.records import Admitted, Attempt, Changed, Entry, Reply, Transition
from tradeonce.actors.states import UNKNOWN, IntentState
from tradeonce.console.series import Series
from tradeonce.daemon.baseline import Window
from tradeonce.daemon.logs import log_move

_QUICK = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SLOW = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 300, 900, 3600)

_COUNTERS = {
    "intents": "Intents recorded",
    "submissions": "Orders sent, counted as each attempt ends",
    "unknown_submissions": "Submissions whose outcome was unknown",
    "duplicate_id_replies": "Replies saying that the client order ID exists",
    "duplicate_executions": "Executions that the stream repeated, which count once",
    "reconciliation_differences": "Differences from the broker's positions that became breaks",
    "webhook_failures": "Failed attempts to deliver an alert",
}
_HISTOGRAMS = {
    "submit_seconds": ("From recording an attempt to the broker's reply", _QUICK),
    "commit_seconds": ("One commit of the journal", _QUICK),
    "resolve_seconds": ("How long an order stayed unknown", _SLOW),
}
_GAUGES = {
    "up": ("1 while this daemon runs the account",),
    "standby": ("1 while another daemon leads the account",),
    "ready": ("1 while the broker's state is established",),
    "halted": ("1 while halted",),
    "breaker_open": ("1 while the circuit breaker is open",),
    "stream_connected": ("1 while the broker's stream is connected",),
    "live_intents": ("Intents that are not final",),
    "queue_depth": ("Requests waiting to be sent",),
    "in_flight": ("Requests waiting for a reply",),
    "unknown_orders": ("Orders that are unknown now",),
    "reconciled_timestamp_seconds": ("When the broker's book was last read",),
    "rate_limit_headroom": ("The unused share of a rate limit", "limit"),
    "unknown_exposure": ("Quantity reserved for unknown orders", "symbol", "side"),
    "alerts": ("Standing alerts", "code"),
}


class Meter:
    """One account's metrics. Each name is prefixed with `tradeonce_` and labelled with the account."""

    def __init__(self, account: str) -> None:
        self.account = account
        self.registry = registry = CollectorRegistry()
        self.window = Window()
        self.series = Series()
        label = ("account",)
        self.counters = {
            name: Counter(name, text, label, "tradeonce", registry=registry).labels(account)
            for name, text in _COUNTERS.items()
        }
        self._histograms = {
            name: Histogram(name, text, label, "tradeonce", registry=registry, buckets=buckets).labels(account)
            for name, (text, buckets) in _HISTOGRAMS.items()
        }
        self._denials = Counter("denials", "Intents denied", (*label, "cause"), "tradeonce", registry=registry)
        self._gauges = {
            name: Gauge(name, text, (*label, *more), "tradeonce", registry=registry)
            for name, (text, *more) in _GAUGES.items()
        }
        self._engine: Engine | None = None
        self._sent: dict[str, float] = {}
        self._unknown: dict[str | None, float] = {}
        self._taken: dict[str, int] = {}

    def follow(self, engine: Engine | None) -> None:
        """The actors' own counts start again with each of their lives."""
        if self._engine is not None:
            for name, count in _counts(self._engine).items():
                self.counters[name].inc(count - self._taken.get(name, 0))
                self._taken[name] = count
        if engine is not self._engine:
            self._engine, self._taken, self._sent = engine, {}, {}
            self._unknown = _unknown_since(engine) if engine else {}

    def observe(self, engine: Engine | None, entries: list[Entry]) -> None:
        if engine is not None:
            if engine is not self._engine:
                self.follow(engine)
            self._histograms["commit_seconds"].observe(engine.journal.commit_seconds)
        admitted, window, before = 0, self.window, self.window.sent
        for entry in entries:
            for record in entry.records:
                if type(record) is Transition:
                    if UNKNOWN in (record.before, record.after):
                        self._moved(record, entry.at)
                        log_move(logging.INFO, entry.key, record)
                elif type(record) is Changed:
                    if record.state is IntentState.DENIED:
                        self._denials.labels(self.account, record.code).inc()
                elif type(record) is Admitted:
                    admitted += 1
                elif type(record) is Attempt:
                    if record.action == "submit":
                        self._sent[record.order] = entry.at
                elif type(record) is Reply and record.action == "submit":
                    self._replied(record, entry.at)
        self.counters["intents"].inc(admitted)
        self.counters["submissions"].inc(window.sent - before)

    def _replied(self, reply: Reply, at: float) -> None:
        seconds = max(at - self._sent.pop(reply.order, at), 0.0)
        self._histograms["submit_seconds"].observe(seconds)
        self.series.replied(at, seconds, reply.result == "unknown")
        self.window.sent += 1
        self.window.seconds += seconds
        if reply.result == "unknown":
            self.window.unknown += 1
            self.counters["unknown_submissions"].inc()
        elif reply.result == "duplicate":
            self.counters["duplicate_id_replies"].inc()

    def _moved(self, move: Transition, at: float) -> None:
        if move.after is UNKNOWN:
            self._unknown.setdefault(move.client_id, at)
        elif (since := self._unknown.pop(move.client_id, None)) is not None:
            self._histograms["resolve_seconds"].observe(max(at - since, 0.0))
            self.series.resolved(at, at - since)

    def read(self, engine: Engine | None, standby: bool) -> None:
        def show(name: str, value: float, *labels: str) -> None:
            self._gauges[name].labels(self.account, *labels).inc(value)

        self.follow(engine)
        for gauge in self._gauges.values():
            gauge.clear()
        show("up", engine is not None)
        show("standby", standby)
        show("ready", engine is not None and engine.reconciler.established)
        if engine is None:
            return
        health = read_health(engine)
        show("halted", health.halt is not None)
        show("breaker_open", any(alert.code == "breaker" for alert in health.alerts))
        show("stream_connected", health.stream_connected)
        show("live_intents", health.live_intents)
        show("queue_depth", health.queued)
        show("in_flight", health.in_flight)
        show("unknown_orders", len(self._unknown))
        show("reconciled_timestamp_seconds", health.reconciled_at or 0)
        for limit, share in health.headroom.items():
            show("rate_limit_headroom", share, limit)
        for alert in health.alerts:
            show("alerts", 1, alert.code)
        for symbol, holding in read_book(engine).holdings.items():
            for side, quantity in (("buy", holding.unknown_buying), ("sell", holding.unknown_selling)):
                if quantity:
                    show("unknown_exposure", float(quantity), symbol, side)


def _counts(engine: Engine) -> dict[str, int]:
    return {
        "reconciliation_differences": engine.reconciler.passes.differences,
        "duplicate_executions": engine.directory.duplicate_executions,
    }


def _unknown_since(engine: Engine) -> dict[str | None, float]:
    orders = (order for actor in engine.directory.live.values() for order in actor.progress.orders)
    return {order.client_id: order.unknown_since or order.created_at for order in orders if order.state is UNKNOWN}


class _Merged(Collector):
    def __init__(self, sources: list[Collector]) -> None:
        self._sources = sources

    def collect(self) -> list[Metric]:
        families: dict[str, Metric] = {}
        for source in self._sources:
            for family in source.collect():
                family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
                if (first := families.setdefault(family.name, family)) is not family:
                    first.samples += family.samples
        return list(families.values())


def render(meters: list[Meter]) -> bytes:
    collectors: list[Collector] = [ProcessCollector(registry=None), *(meter.registry for meter in meters)]
    return generate_latest(_Merged(collectors))
