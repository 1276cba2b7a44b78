import os
import secrets
import shutil
from contextlib import closing
from importlib.util import find_spec

import pytest

from tests.stores.cluster import Proxy, binaries, running_cluster


@pytest.fixture(scope="session")
def cluster():
    if binaries() is None or find_spec("psycopg") is None:
        missing = "PostgreSQL's server or psycopg is not installed"
        (pytest.fail if os.environ.get("TRADEONCE_REQUIRE_POSTGRES") == "1" else pytest.skip)(missing)
    # Making a journal syncs a file for each table and index. No test here cuts the power, so memory will do.
    roomy = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 2**30
    with running_cluster("/dev/shm" if roomy else None) as cluster:
        yield cluster


@pytest.fixture
def name():
    return f"j{secrets.token_hex(6)}"


@pytest.fixture
def proxy(cluster):
    with closing(Proxy(cluster.port)) as proxy:
        yield proxy


@pytest.fixture
def place(request, tmp_path):
    """Gives a new journal's path or URL. The lease is long, so that a loaded machine cannot lose it."""

    def place(database):
        name = f"j{secrets.token_hex(6)}"
        if database == "sqlite":
            return str(tmp_path / f"{name} ?#%é.db")
        return request.getfixturevalue("cluster").url(name, lease=120)

    return place


@pytest.fixture(params=["sqlite", "postgresql"])
def journal(request, place):
    return place(request.param)
