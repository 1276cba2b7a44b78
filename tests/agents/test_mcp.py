"""A scripted agent, through the official client, `tradeonce mcp`, a daemon and the simulated broker."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from tests.agents.rig import buy, config, sent
from tests.daemon.rig import Daemon, until
from tradeonce import Intent

COMMAND = [sys.executable, "-m", "tradeonce", "mcp"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


def environment(daemon, token):
    return daemon.env | {"TRADEONCE_URL": daemon.url, "TRADEONCE_TOKEN": f"{token}-secret"}


@asynccontextmanager
async def agent(daemon, token, *options, mode="auto"):
    async def call(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content | {"failed": result.is_error}

    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *options], env=environment(daemon, token))
    async with Client(stdio_client(server), mode=mode) as client:
        call.tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        yield call


async def trade(call, tool="preview_order", **terms):
    previewed = await call(tool, **terms)
    if not previewed.get("key"):
        return previewed
    await call("place_order", key=previewed["key"])
    return await call("order_status", key=previewed["key"], wait=0 if "limit_price" in terms else 30)


@pytest.mark.anyio
async def test_an_agent_that_repeats_rewords_and_loops_trades_once_a_decision(daemon, broker):
    async with agent(daemon, "three") as call:
        rewordings = [buy("SA"), buy("SA", "10.0", key="retry-2"), buy("SA", 11, run="new"), buy("SA", strategy="x")]
        keys = [(await call("preview_order", **terms))["key"] for terms in rewordings]
        assert sent(broker, "SA") == []
        first = await call("place_order", key=keys[0])
        async with anyio.create_task_group() as tasks:
            for key in [*keys, "retry-2"] * 3:
                tasks.start_soon(lambda key=key: call("place_order", key=key))
        for terms in [*rewordings, buy("SA", limit_price=101, in_addition_to="made-up")]:
            refused = await trade(call, **terms)
            assert (refused["failed"], refused["code"]) == (True, "recent_order")
            assert first["key"] in refused["message"]
        assert (await call("place_order", key=keys[0]))["repeat"]
        assert (await call("order_status", key=keys[0], wait=30))["filled"] == "10"
        assert sent(broker, "SA") == [("buy", 10)]

        for _ in range(3):
            await trade(call, **buy("SA", 5, in_addition_to=first["key"]))
        assert sent(broker, "SA") == [("buy", 10), ("buy", 5)]

        loop = [await trade(call, **buy(symbol, run=symbol)) for symbol in ("SB", "SC", "SD")]
        loop.append(await trade(call, symbol="SA", side="sell", quantity=15, reduce_only=True))
        assert [(one["failed"], one["code"] == "budget") for one in loop] == [(False, False)] + [(True, True)] * 3
        assert sent(broker, "SA", "SB", "SC", "SD") == [("buy", 10), ("buy", 5), ("buy", 10)]
        assert (await call("book"))["positions"]["SA"] == "15"


@pytest.mark.anyio
async def test_targets_cancels_mistakes_and_an_unknown_outcome(daemon, broker):
    async with agent(daemon, "agent", mode="legacy") as call:
        hints = {
            name: (one.annotations.read_only_hint, one.annotations.destructive_hint) for name, one in call.tools.items()
        }
        assert hints == {
            **dict.fromkeys(("book", "order_status"), (True, False)),
            **dict.fromkeys(("preview_order", "preview_target"), (False, False)),
            **dict.fromkeys(("place_order", "cancel_order"), (False, True)),
        }
        lacking = set(Intent.__struct_fields__) - set(call.tools["preview_order"].input_schema["properties"])
        assert lacking == {"key", "strategy", "strategy_version", "run"}

        held = [await trade(call, "preview_target", symbol="SE", quantity=7) for _ in range(2)]
        assert (held[0]["state"], held[1]["outcome"], held[1]["failed"]) == ("filled", "satisfied", False)
        assert (await trade(call, "preview_target", symbol="SE", quantity=9))["code"] == "recent_order"
        await trade(call, "preview_target", symbol="SE", quantity=0)
        assert sent(broker, "SE") == [("buy", 7), ("sell", 7)]

        assert "did you mean limit_price" in (await trade(call, **buy("SF", limit=50)))["message"]
        assert "takes key" in (await call("place_order", **buy("SF")))["message"]
        resting = await trade(call, **buy("SF", limit_price=50.25, stop_price=None))
        await call("cancel_order", key=resting["key"])
        assert (await call("order_status", key=resting["key"], wait=30))["state"] == "cancelled"

        key = (await call("preview_order", **buy("SG")))["key"]
        with broker.locked() as truth:
            truth.faults.next("request_lost")
        daemon.call("PUT", f"/intents/{key}", token="agent")
        until(lambda: daemon.call("GET", f"/intents/{key}").json()["state"] == "unknown")
        unknown = await call("order_status", key=key)
        assert (unknown["state"], unknown["failed"], "Wait" in unknown["message"]) == ("unknown", False, True)
        again = await trade(call, **buy("SG"))
        assert (key in again["message"], "Wait" in again["message"]) == (True, True)
        assert (await trade(call, **buy("SG", in_addition_to=key)))["failed"]
        assert sent(broker, "SG") == []


@pytest.mark.anyio
async def test_a_runs_budget_and_the_rule_outlive_both_processes(tmp_path, broker):
    daemon, options = Daemon(tmp_path, config(broker)), ("--run", "r1", "--max-orders", "2", "--retry-for", "0")
    with daemon:
        until(daemon.ready)
        async with agent(daemon, "agent", *options) as call:
            spare, later = [(await call("preview_order", **terms))["key"] for terms in (buy("SH", 11), buy("SI"))]
            first = (await trade(call, **buy("SH")))["key"]
            daemon.process.kill()
            daemon.process.wait()
            assert "same" in (await call("place_order", key=later))["message"]
    with daemon:
        until(daemon.ready)
        async with agent(daemon, "agent", *options) as call:
            assert (await call("place_order", key=first))["repeat"]
            assert first in (await call("place_order", key=spare))["message"]
            await call("place_order", key=later)
            assert (await call("order_status", key=later, wait=30))["state"] == "filled"
            assert (await trade(call, **buy("SJ", run="r2", run_budget={"orders": 9})))["code"] == "budget"
    assert sent(broker, "SH", "SI", "SJ") == [("buy", 10)] * 2


@pytest.mark.anyio
async def test_a_reader_gets_the_read_only_tools(daemon):
    async with agent(daemon, "reader") as call:
        assert set(call.tools) == {"book", "order_status"}
        assert not (await call("book"))["failed"]
        assert (await call("preview_order", **buy("SK")))["failed"]


@pytest.mark.parametrize(
    ("prelude", "words"), [("", "set TRADEONCE_TOKEN to an agent's"), ("sys.modules['mcp'] = None;", "tradeonce[mcp]")]
)
def test_it_does_not_start_with_an_unbound_token_or_without_the_sdk(daemon, prelude, words):
    command = [sys.executable, "-c", f"import sys; {prelude} from tradeonce.cli import main; main()", "mcp"]
    done = subprocess.run(command, env=environment(daemon, "operator"), input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout, words in done.stderr) == (1, "", True), done.stderr
