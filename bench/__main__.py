"""Run benchmarks, print their tables, and keep every figure in a JSON file. `render` puts that file into the manual."""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

from bench import report, rows
from bench.harness import PROFILE, ROOT, WrongRun


def _options() -> argparse.Namespace:
    names = [*rows.ROWS, "load", "wide"]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(names)}, rows or render; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side of a row (3)")
    parser.add_argument("--size", type=float, default=1, help="a factor on every count and duration (1)")
    parser.add_argument("--rates", type=int, nargs="+", metavar="N", help="for load: the orders a second to offer")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="for wide: these interfaces or jobs")
    parser.add_argument("--profile", action="store_true", help="print a profile of each timed part, and keep nothing")
    parser.add_argument("--results", type=Path, default=ROOT / "build/bench.json", help="parts not run are kept")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*names, "rows", "render"}:
        parser.error(f"{min(unknown)} is not one of {', '.join(names)}, rows or render")
    if min(options.rounds, options.size, *options.rates or ()) <= 0:
        parser.error("--rounds, --size and --rates must be above zero")
    options.parts = [name for part in options.parts or names for name in (rows.ROWS if part == "rows" else [part])]
    return options


def _measure(part: str, options: argparse.Namespace) -> object:
    if part == "load":
        from bench import load

        return load.measure(options.size, options.rates)
    if part == "wide":
        from bench import wide

        return wide.measure(options.size, options.only)
    rounds = rows.measure(part, options.size, options.rounds)
    for side, runs in zip(("tradeonce", rows.ROWS[part].beside), zip(*rounds, strict=True), strict=True):
        medians = (f"{name} {rows.figure(statistics.median(run[name] for run in runs))}" for name in runs[0])
        print(f"{part}, {side}: {', '.join(medians)}", file=sys.stderr)
    return rounds


def main() -> int:
    options = _options()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    if options.profile:
        os.environ[PROFILE] = "1"
    measured, failures = {}, []
    for part in (part for part in options.parts if part != "render"):
        began = time.monotonic()
        try:
            figures = _measure(part, options)
            results[part] = measured[part] = {"machine": report.machine(), "size": options.size, "figures": figures}
            failures += figures["failures"] if part == "wide" else []
        except WrongRun as error:
            failures.append(f"{part} has no score: {error}")
            results.pop(part, None)
        print(f"{part} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        if not options.profile:
            options.results.parent.mkdir(exist_ok=True)
            options.results.write_text(json.dumps(results, indent=1) + "\n")
    print(*report.tables(measured).values(), *failures, sep="\n\n")
    if "render" in options.parts:
        report.render(results)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
