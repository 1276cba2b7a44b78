from tests.agents.rig import buy, issue, place, sent
from tests.daemon.rig import TOKENS, Daemon, alpaca, until
from tests.stores.conftest import cluster  # noqa: F401


def test_a_standby_knows_the_issued_keys_and_the_recent_orders(tmp_path, broker, cluster):  # noqa: F811
    config = alpaca("main", broker.url, journal=cluster.url("agents", lease=120)) + TOKENS
    with Daemon(tmp_path, config) as leader:
        until(leader.ready)
        with Daemon(tmp_path, config) as standby:
            first, spare, later = (issue(leader, terms)["key"] for terms in (buy("SA"), buy("SA", 11), buy("SB")))
            place(leader, first)
            assert place(standby, spare)["code"] == "standby"
            leader.process.terminate()
            until(standby.ready)
            assert [place(standby, key).get("state") for key in (first, later)] == ["filled"] * 2
            assert place(standby, spare)["code"] == "recent_order"
    assert sent(broker, "SA", "SB") == [("buy", 10)] * 2
