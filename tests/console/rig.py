"""The daemon's own application and server over two accounts, and a person at a real browser."""

import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial

import httpx
from anyio.from_thread import start_blocking_portal

from tests.daemon.rig import until
from tradeonce import Intent, Limits, Runtime
from tradeonce.adapters.paper import Paper
from tradeonce.daemon.access import Token
from tradeonce.daemon.address import Address
from tradeonce.daemon.app import Site, make_app
from tradeonce.daemon.served import Served
from tradeonce.daemon.server import Server

HOSTILE = """<img src=x onerror=alert(1)></td>"'&amp;#?/%2F`<script>alert(2)</script>"""


class RealMoney(Paper):
    live = True


class Desk:
    """Runtimes live on another thread. `do` and `at_broker` reach them."""

    def __init__(self, portal, folder, names):
        self.portal, self.folder, self.names = portal, folder, names
        self.listen, self.ahead, self.runtimes, self.brokers = "127.0.0.1:0", 0, {}, {}
        roles = {"operator": "operator", "reader": "reader", "trader": "trader", HOSTILE: "operator"}
        tokens = [Token.make(name, f"{name}-secret", role) for name, role in roles.items()]
        tokens.append(Token.make("tied", "tied-secret", "trader", strategy="one"))
        tokens.append(Token.make("narrow", "narrow-secret", "reader", accounts=frozenset(names[1:])))
        self.site = Site(tokens, {})

    @asynccontextmanager
    async def running(self):
        async with AsyncExitStack() as stack:
            for number, name in enumerate(self.names):
                venue = (RealMoney if number else Paper)(prices={"AAPL": 100, "MSFT": 100, HOSTILE: 100}, lag=0.05)
                runtime = Runtime(
                    self.folder / f"{number}.db",
                    venue,
                    limits=Limits(max_position=500),
                    clock=lambda: time.time() + self.ahead,
                    investigation_window=0.05,
                    drain_timeout=0.05,
                )
                served = self.site.accounts[name] = Served(name, venue.name, venue.live)
                runtime.observe(served.observe)
                served.hold(await stack.enter_async_context(runtime))
                self.runtimes[name], self.brokers[name] = runtime, venue.broker
            self.rt, self.broker = self.runtimes[self.names[0]], self.brokers[self.names[0]]
            yield

    def connect(self):
        server = Server(make_app(self.site), Address.read(self.listen))
        self.url = self.listen = server.url
        self.serving = self.portal.wrap_async_context_manager(server.serving())
        self.serving.__enter__()

    def disconnect(self):
        if serving := self.__dict__.pop("serving", None):
            serving.__exit__(None, None, None)

    def do(self, call, *arguments, **keywords):
        return self.portal.call(partial(call, *arguments, **keywords))

    def buy(self, key, quantity=10, symbol="AAPL", **terms):
        self.do(self.rt.submit, Intent(key=key, symbol=symbol, side="buy", quantity=quantity, **terms))
        until(lambda: self.status(key).state != "pending")

    def status(self, key):
        return self.do(self.rt.status, key)

    def alerts(self):
        return [alert.code for alert in self.do(self.rt.health).alerts]

    def lose(self, key, quantity=100, **terms):
        self.do(self.broker.faults.next, "request_lost")
        self.buy(key, quantity, **terms)
        until(lambda: self.status(key).code == "unresolved")

    def break_position(self, symbol, quantity):
        self.do(self.broker.set_position, symbol, quantity)
        until(lambda: self.do(self.rt.reconcile) and "break" in self.alerts())

    def asked(self, action):
        """Who asked and why, from the journal."""
        entries = self.do(self.rt._wiring.store.entries, 0, 10_000)
        records = [event.record for entry in entries for event in entry.events() if event.kind == "asked"]
        return [(record.by, record.reason) for record in records if record.action == action]

    def get(self, view, token="operator", **query):
        url, headers = f"{self.url}/v1/accounts/main/console/{view}", {"authorization": f"Bearer {token}-secret"}
        return httpx.get(url, params=query, headers=headers, trust_env=False, verify=False, timeout=60)


@contextmanager
def opened(folder, names=("main", "real")):
    with start_blocking_portal() as portal:
        desk = Desk(portal, folder, names)
        with portal.wrap_async_context_manager(desk.running()):
            desk.connect()
            try:
                yield desk
            finally:
                desk.disconnect()


def sign_in(page, url, secret):
    page.goto(url)
    page.get_by_label("Token").fill(secret)
    page.keyboard.press("Enter")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).first.click()


def confirm(page, reason):
    page.get_by_label("Reason, for the record").fill(reason)
    page.locator("#confirm button.primary").click()
