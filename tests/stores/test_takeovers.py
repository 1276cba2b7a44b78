"""Real daemons and clients under load, through one takeover of each kind."""

import anyio


def test_no_takeover_doubles_an_order_or_loses_an_intent(cluster, name):
    from bench.takeovers import FAILURES, run

    kinds = [*FAILURES, "shutdown"]
    seconds, faults, endings, _ = anyio.run(run, cluster, kinds, name, 2)
    assert list(seconds) == kinds
    assert faults == dict.fromkeys(faults, 0)
    assert endings["filled"] > len(kinds)
