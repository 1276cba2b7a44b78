"""Time every interface and every large job on a small input and on one ten times its size."""

import sys
from collections.abc import Sequence

from bench.harness import WrongRun, fresh, scaled
from bench.interfaces import INTERFACES
from tests.stores.cluster import binaries

TOUR = 600
JOBS = {
    "reconcile": 100_000,
    "cancel_all": 10_000,
    "basket": 5_000,
    "queries": 100_000,
    "export": 10_000,
    "commands": 1,
}


def measure(size: float, only: Sequence[str] | None) -> dict[str, dict]:
    names = [*INTERFACES, *JOBS]
    if unknown := set(only or ()) - set(names):
        raise SystemExit(f"{min(unknown)} is not one of {', '.join(names)}")
    found = {"interfaces": {}, "jobs": {}, "failures": []}
    for name in only or names:
        print(f"wide: {name}", file=sys.stderr)
        try:
            if name in JOBS:
                found["jobs"][name] = _both(f"jobs:{name}", JOBS[name] * size)
            elif name == "PostgreSQL" and binaries() is None:
                print("PostgreSQL is left out: its server programs are not installed", file=sys.stderr)
            else:
                found["interfaces"][name] = _both("tour:run", TOUR * size, interface=name)
        except WrongRun as error:
            found["failures"].append(f"{name} has no score: {error}")
    return found


def _both(function: str, count: float, **arguments: str) -> dict[str, list]:
    small, large = (fresh(function, count=scaled(count, share), **arguments) for share in (0.1, 1))
    return {what: [small[what], large[what]] for what in large}
