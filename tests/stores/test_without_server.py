"""Without PostgreSQL, its tests are skipped with a reason, unless they are required."""

import pytest

from tests.stores import conftest


@pytest.mark.parametrize("missing", ["binaries", "find_spec"])
@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
def test_the_cluster_is_skipped_or_fails(monkeypatch, missing, required, outcome):
    monkeypatch.setattr(conftest, missing, lambda *_: None)
    monkeypatch.setenv("TRADEONCE_REQUIRE_POSTGRES", required)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="not installed") as raised:
        next(conftest.cluster.__wrapped__())
    assert raised.type is outcome
