import anyio
import pytest

from tradeonce.actors.records import Alert, AllClear
from tradeonce.adapters.alert_sinks import Undelivered, Webhook
from tradeonce.daemon.baseline import Baseline, Window, judge
from tradeonce.daemon.config import Alerting
from tradeonce.daemon.delivery import Courier, Outbox

UNRESOLVED = Alert("unresolved:x", "unresolved", "<!channel> & </pre> @all", "run it", since=100.0, client_id="x")
CLEAR = AllClear("unresolved:x", "unresolved", "filled", since=100.0)
BREAK = Alert("break:AAPL", "break", "differs", "accept it", since=101.0)


def test_an_unresolved_order_pages_only_after_the_delay_and_holds_nothing_up():
    box = Outbox()
    box.add(UNRESOLVED, 100, 60)
    assert (box.due(159, 60), box.due(160, 60)) == (None, UNRESOLVED)
    box.add(BREAK, 101, 60)
    assert box.due(101, 60) == BREAK


@pytest.mark.parametrize(("at", "queue"), [(159, []), (161, [UNRESOLVED, CLEAR])])
def test_an_order_resolved_within_the_delay_wakes_nobody(at, queue):
    box = Outbox()
    box.add(UNRESOLVED, 100, 60)
    box.add(UNRESOLVED, 100, 60)
    box.add(CLEAR, at, 60)
    assert box.queue == queue


def test_a_restart_makes_up_for_what_was_missed():
    box = Outbox(open={UNRESOLVED.name: UNRESOLVED})
    for _ in range(2):
        box.catch_up([BREAK], 200, 60)
    assert [(type(one), one.name) for one in box.queue] == [(AllClear, UNRESOLVED.name), (Alert, BREAK.name)]


class Fussy:
    def __init__(self, refuses):
        self.refuses, self.heard = refuses, []

    async def send(self, _, notice):
        if self.refuses(notice):
            raise Undelivered("it answered HTTP 400")
        self.heard.append(notice)


@pytest.mark.trio
@pytest.mark.parametrize(
    ("refuses", "early", "late"),
    [
        (lambda notice: notice == UNRESOLVED, [BREAK], [BREAK, CLEAR]),
        (lambda _: anyio.current_time() < 300, [], [UNRESOLVED, CLEAR, BREAK]),
    ],
    ids=("one message", "an outage"),
)
async def test_a_refused_message_holds_up_no_other(refuses, early, late, autojump_clock, nursery):
    hook = Fussy(refuses)
    courier = Courier("main", lambda: Alerting(0, {"team": hook}), lambda: None)
    for notice in (UNRESOLVED, CLEAR, BREAK):
        courier.add(notice)
    nursery.start_soon(courier.run)
    await anyio.sleep(2)
    assert hook.heard == early
    await anyio.sleep(400)
    assert sorted(hook.heard, key=lambda one: one.name) == sorted(late, key=lambda one: one.name)


def test_the_next_command_names_the_account():
    alert = Alert("break:X", "break", "differs", "run `tradeonce accept-position X`", since=1.0)
    action = Webhook("http://127.0.0.1:1").body("stocks", alert)["action"]
    assert action == "run `tradeonce accept-position --account stocks X`"


def test_webhook_text_stays_text():
    slack = Webhook("http://127.0.0.1:1", "slack").body("main", UNRESOLVED)
    assert "&lt;!channel&gt; &amp;" in slack["text"]
    assert (slack["mrkdwn"], slack["blocks"][0]["text"]["type"]) == (False, "plain_text")
    telegram = Webhook("http://127.0.0.1:1", "telegram", 7).body("main", UNRESOLVED)["text"]
    assert (telegram.count("<"), telegram.endswith("Client order ID: x\nNext: run it</pre>")) == (2, True)


@pytest.mark.parametrize(
    ("usual", "window", "codes"),
    [
        (Window(200, 0, 10), Window(20, 4, 1), ["unknown_rate"]),
        (Window(200, 30, 10), Window(20, 4, 1), []),
        (Window(200, 0, 10), Window(20, 1, 10), ["latency"]),
        (Window(200, 0, 100), Window(20, 0, 10), []),
        (Window(20, 0, 1), Window(20, 9, 99), []),
    ],
)
def test_departures_are_from_the_accounts_own_baseline(usual, window, codes):
    _, found = judge(judge(Baseline(), usual)[0], window)
    assert [code for code, evidence in found.items() if evidence] == codes
