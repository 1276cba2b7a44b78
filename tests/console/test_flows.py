"""An operator's flows in Chromium, judged from the journal and the broker's records."""

import os
import re
import subprocess
import sys
import time

import anyio
from playwright.sync_api import expect

from tests.console.rig import HOSTILE, confirm, opened, press
from tests.daemon.rig import until
from tradeonce import Intent, Twap


def test_halt_resume_and_reconcile(desk, visit):
    desk.buy("resting", limit_price=50)
    page = visit(desk.url)
    expect(page.locator("h1")).to_have_text("Nothing is wrong")
    expect(page.locator(".bar")).to_contain_text("PAPER")
    expect(page.locator("#charts figure").first).to_contain_text("1 send")

    press(page, "Halt")
    confirm(page, "  ")
    expect(page.locator("#confirm")).to_contain_text("Give a reason")
    press(page, "Back")
    assert desk.asked("halt") == []

    press(page, "Halt")
    confirm(page, "prices look wrong")
    expect(page.locator(".card")).to_contain_text("By operator: prices look wrong")
    assert desk.do(desk.rt.book).halted
    assert len(desk.broker.open_orders) == 1

    press(page, "Resume")
    confirm(page, "prices are fine")
    expect(page.locator("h1")).to_have_text("Nothing is wrong")
    press(page, "Reconcile")
    confirm(page, "to be sure")
    expect(page.locator(".notice")).to_contain_text("Reconciled")

    press(page, "Halt")
    page.get_by_label("Also cancel").check()
    confirm(page, "everything out")
    until(lambda: not desk.broker.open_orders)
    assert desk.asked("halt") == [("operator", "prices look wrong"), ("operator", "everything out")]
    assert desk.asked("resume") == [("operator", "prices are fine")]
    assert desk.asked("reconcile") == [("operator", "to be sure")]


def test_resolving_unknown_orders(desk, visit):
    desk.lose("lost")
    desk.lose("traded", 30, symbol="MSFT")
    page = visit(desk.url)
    card = page.locator(".card", has_text="AAPL restricted")
    expect(card).to_contain_text(desk.status("lost").orders[0].client_id)
    expect(page.locator("#exposure li", has_text="AAPL")).to_contain_text("100 / 500100 unknown")

    press(card, "Resolve")
    confirm(page, "no outcome is chosen for me")
    page.get_by_label("It was never placed").check()
    confirm(page, "ticket 7")
    expect(page.locator("h1")).to_have_text("1 thing needs attention")
    assert desk.status("lost").state == "not_placed"

    press(page, "Resolve")
    page.get_by_label("It was cancelled").check()
    page.get_by_label("Quantity filled").fill("twelve")
    confirm(page, "ticket 8")
    expect(page.locator("#confirm .error")).to_contain_text("filled")
    page.get_by_label("Quantity filled").fill("12")
    confirm(page, "ticket 8")
    expect(page.locator("#confirm .error")).to_contain_text("Give the average price")
    page.get_by_label("Average price").fill("99.5")
    confirm(page, "ticket 8")
    expect(page.locator(".notice")).to_contain_text("Resolved: traded is cancelled, with 12 filled")
    assert desk.status("traded").average_price == 99.5
    assert desk.asked("resolve") == [("operator", "ticket 7"), ("operator", "ticket 8")]
    assert desk.broker.orders == []


def test_an_order_that_turns_up_outranks_the_operator(desk, visit):
    desk.lose("late")
    page = visit(desk.url)
    press(page, "Resolve")
    page.get_by_label("It was never placed").check()
    desk.do(desk.broker.place, "AAPL", "buy", 100, client_id=desk.status("late").orders[0].client_id)
    confirm(page, "not in the book")
    expect(page.locator(".notice")).to_contain_text("Your answer was not used")
    expect(page.locator(".notice")).to_contain_text("late is filled")


def test_a_position_is_accepted_only_at_the_figure_shown(desk, visit):
    desk.break_position("AAPL", 40)
    page = visit(desk.url)
    expect(page.locator("#positions tbody tr")).to_contain_text("0≠ 40")
    press(page, "Accept the broker's figure")
    desk.break_position("AAPL", 80)
    expect(page.locator(".card")).to_contain_text("+80")
    confirm(page, "a transfer")
    expect(page.locator("#confirm .error")).to_contain_text("the broker shows 80 AAPL, not 40")

    press(page, "Back")
    press(page, "Accept the broker's figure")
    confirm(page, "a transfer")
    expect(page.locator("h1")).to_have_text("Nothing is wrong")
    assert desk.do(desk.rt.book).positions == desk.broker.positions == {"AAPL": 80}
    assert desk.asked("accept_position") == [("operator", "a transfer")]


def test_dismissing_a_notice(desk, visit):
    desk.buy("over", limit_price=50)
    desk.do(desk.broker.fill, desk.broker.orders[0], 12)
    page = visit(desk.url)
    press(page.locator(".card", has_text="overfilled"), "Dismiss")
    confirm(page, "sold the excess")
    expect(page.locator("h1")).to_have_text("Nothing is wrong")
    assert desk.asked("dismiss") == [("operator", "sold the excess")]


def test_cancelling_by_keyboard_alone(desk, visit):
    desk.buy("resting", limit_price=50)
    desk.buy("other", limit_price=50)
    page = visit(desk.url)
    expect(page.locator("#blotter tbody tr")).to_have_count(2)
    page.keyboard.type("/rest")
    expect(page.locator("#blotter tbody tr")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_contain_text("submit #1 was accepted")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.type("no longer wanted\n")
    expect(page.locator(".timeline")).to_contain_text("operator asked to cancel, because: no longer wanted")
    expect(page.locator("#confirm")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="resting")).to_be_focused()
    until(lambda: len(desk.broker.open_orders) == 1)
    assert desk.status("other").state == "working"


def test_hostile_text_stays_text_on_a_phone(tmp_path, visit):
    with opened(tmp_path, (HOSTILE, "real")) as desk:
        desk.do(desk.broker.reject_next, HOSTILE, HOSTILE)
        desk.buy("refused", symbol=HOSTILE)
        desk.do(desk.broker.trade, HOSTILE, "buy", 5)
        desk.lose(HOSTILE, symbol=HOSTILE, strategy=HOSTILE, strategy_version=HOSTILE, run=HOSTILE)
        desk.break_position(HOSTILE, 9)
        page = visit(desk.url, HOSTILE)
        page.set_viewport_size({"width": 375, "height": 700})

        def stays_text(*places):
            for place in places:
                expect(page.locator(place).first).to_contain_text(HOSTILE)
            assert page.locator("body img, body script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 375

        press(page, "Halt")
        confirm(page, HOSTILE)
        expect(page.locator(".card.mild")).to_contain_text(f"By {HOSTILE}: {HOSTILE}")
        stays_text(".bar", "nav", ".card", "#positions", "#exposure", "tr.external", "footer")
        expect(page.locator("#blotter tr", has_text="refused").locator(".why")).to_contain_text(HOSTILE)
        page.get_by_label("Search").fill(HOSTILE)
        page.locator(".card a").click()
        stays_text("#detail-title", ".terms", ".timeline", ".timeline pre")
        press(page.locator("#detail"), "Resolve")
        stays_text("#confirm")
        page.get_by_label("It was never placed").check()
        confirm(page, HOSTILE)
        stays_text(".said", ".timeline .asked")
        assert desk.asked("resolve") == [(HOSTILE, HOSTILE)]


def test_a_lost_link_is_never_shown_as_all_clear(desk, visit):
    page = visit(desk.url)
    expect(page.locator("h1")).to_have_text("Nothing is wrong")
    desk.disconnect()
    expect(page.locator(".banner")).to_contain_text("Disconnected")
    expect(page.locator("h1")).to_contain_text("not known")
    press(page, "Halt")
    confirm(page, "cannot see")
    expect(page.locator("#confirm .error")).to_contain_text("not known whether this took effect")
    press(page, "Back")

    desk.buy("meanwhile")
    desk.connect()
    expect(page.locator("#blotter")).to_contain_text("meanwhile")
    expect(page.locator(".banner")).to_be_hidden()

    # A daemon that takes requests and never answers, on a laptop that has slept for a minute.
    page.route("**/console/overview*", lambda route: None)
    with page.expect_request("**/console/overview*"):
        desk.buy("unseen")
    page.clock.set_fixed_time(time.time() + 60)
    expect(page.locator(".banner")).to_contain_text("Disconnected")


def test_tokens_and_accounts(desk, visit):
    desk.lose("lost")
    desk.do(desk.rt.submit, Twap(key="slices", symbol="MSFT", side="buy", quantity=10, duration=600))
    page = visit(desk.url, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("no such token")
    visit(desk.url, "reader")
    page.get_by_role("link", name="slices", exact=True).click()
    page.locator("#detail").get_by_role("link", name="slices~~1").click()
    expect(page.locator("#detail")).to_contain_text("Part ofslices")
    page.keyboard.press("Escape")
    page.locator(".card a").click()
    expect(page.locator(".timeline")).to_contain_text("no clear answer")
    assert page.locator("button", has_text=re.compile("Halt|Reconcile|Resolve|Cancel")).count() == 0
    page.keyboard.press("Escape")

    page.get_by_role("link", name="real").click()
    expect(page.locator(".bar")).to_contain_text("LIVE")
    expect(page.locator("h1")).to_have_text("Nothing is wrong in this account")
    expect(page.get_by_role("navigation")).to_contain_text("main1 to see")
    desk.site.accounts["real"].lose("failed", "login_needed", "the access token has expired")
    page.reload()
    expect(page.locator(".card")).to_contain_text("needs a new login")
    expect(page.locator(".card")).to_contain_text("access token has expired")

    desk.site.tokens = []
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_a_burst_costs_few_requests_and_disturbs_nothing(desk, visit):
    async def burst():
        async with anyio.create_task_group() as tasks:
            for number in range(450):
                tasks.start_soon(desk.rt.submit, Intent(key=f"b{number}", symbol="AAPL", side="buy", quantity=1))

    desk.buy("first")
    page = visit(desk.url)
    page.set_viewport_size({"width": 1280, "height": 300})
    page.get_by_label("Search").press_sequentially("AAP")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#blotter")).to_contain_text("first")
    page.evaluate("scrollTo(0, 100)")
    where = "document.activeElement.id, document.activeElement.value, document.activeElement.selectionStart"
    began, before = time.monotonic(), len(page.sent)
    desk.do(burst)
    expect(page.locator("#positions")).to_contain_text("460")
    expect(page.locator("#blotter tbody tr")).to_have_count(25)
    assert page.evaluate(f"[{where}, scrollY]") == ["search", "AAP", 2, 100]
    assert desk.do(desk.rt.health).seq > 3000
    assert len(page.sent) - before <= 3 * (time.monotonic() - began + 3)

    page.keyboard.press("Tab")
    row = page.evaluate("document.activeElement.textContent")
    desk.buy("newest")
    expect(page.locator("#positions")).to_contain_text("470")
    expect(page.locator(".pages")).to_contain_text("New rows wait")
    assert page.evaluate("document.activeElement.textContent") == row
    page.keyboard.press("/")
    expect(page.locator("#blotter")).to_contain_text("newest")


def test_figures_keep_every_digit(desk, visit):
    cases = {"1E+2": "100", "1.20E-7": "0.00000012", "-0E-8": "0", "999999999999.000000000001": None, "5E-1": "0.5"}
    shown = visit(desk.url).evaluate(
        "(all) => import('./console/format.js').then(({ figure }) => all.map((one) => figure(one)))",
        list(cases),
    )
    assert shown == [text or "999,999,999,999.000000000001" for text in cases.values()]


def test_the_demo_shows_trouble_and_leaves_nothing(tmp_path, visit):
    command, environment = [sys.executable, "-m", "tradeonce", "demo", "--console"], {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url, token = (demo.stdout.readline().split()[1] for _ in range(2))
            page = visit(url.rstrip("/"), secret=token)
            expect(page.locator("#concerns")).to_contain_text("TSLA restricted")
            expect(page.locator("#concerns")).to_contain_text("NVDA restricted")
            expect(page.locator("#blotter")).to_contain_text("momentum-")
            press(page, "External")
            expect(page.locator("tr.external", has_text="sell 60 AAPL")).to_be_visible()
        finally:
            demo.terminate()
    assert (demo.returncode, list(tmp_path.iterdir())) == (0, [])
