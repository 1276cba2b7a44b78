"""Results as Markdown tables and a plot, and their place in the manual."""

import os
import platform
import re
import sqlite3
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions
from pathlib import Path

import psutil

from bench import rows
from bench.harness import ROOT
from bench.rows import figure

PAGE = ROOT / "docs/performance.md"
PLOT = "performance.svg"

_LIBRARIES = ("uvloop", "nautilus_trader", "ccxt", "dbos")


def machine() -> str:
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    installed = {one.name: one.version for one in distributions()}
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()} with "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, Python {platform.python_version()}, "
        + ", ".join(
            [f"SQLite {sqlite3.sqlite_version}", *(f"{one} {installed[one]}" for one in _LIBRARIES if one in installed)]
        )
    )


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(line) + " |" for line in (header, *lines))
    return "\n".join((head, "|---" * len(header) + "|", *body))


def tables(results: dict) -> dict[str, str]:
    """By the name of their place in the page."""
    found = {}
    if results:
        found["machine"] = "\n\n".join(sorted({f"Measured on {part['machine']}." for part in results.values()}))
    if names := [name for name in rows.ROWS if name in results]:
        found["rows"] = table(rows.HEADER, (line for one in names for line in rows.lines(one, results[one]["figures"])))
    if "load" in results:
        found["load"] = _load(results["load"]["figures"])
    if "wide" in results:
        found |= _wide(results["wide"]["figures"]["interfaces"], results["wide"]["figures"]["jobs"])
    return found


def _load(steps: list[dict]) -> str:
    def line(step: dict) -> tuple[str, ...]:
        def cell(*names: str) -> str:
            return " / ".join(figure(step[name]) for name in names if name in step)

        shares = (f"{step[name] / step['offers']:.1%}" for name in ("refused", "denied"))
        times = cell("p50", "p99"), cell("refusal_p50", "refusal_p99"), cell("cancel_p50", "cancel_p99")
        return f"{step['offered']:,}", "yes" if step["faults"] else "no", cell("rate"), *shares, *times, cell("mb")

    header = "Offered/s", "Faults", "Filled/s", "Refused", "Denied", "Fill, ms", "Refusal, ms", "Cancel, ms", "Peak MB"
    return table(header, map(line, steps))


def _wide(interfaces: dict, jobs: dict) -> dict[str, str]:
    """Each timing is a pair of `[count, seconds, CPU seconds]`, for the small input and the large."""

    def growth(small: list, large: list) -> str:
        return f"{large[1] / large[0] / (small[1] / small[0]):.1f}x"

    def each(timing: list | None) -> str:
        return f"{figure(timing[1][1] / timing[1][0] * 1000)} ({growth(*timing)})" if timing else ""

    calls = dict.fromkeys(call for timings in interfaces.values() for call in timings)
    matrix = ((call, *(each(timings.get(call)) for timings in interfaces.values())) for call in calls)
    listed = (
        (what, *(f"{count:,}: {figure(seconds * 1000)} ms" for count, seconds, _ in pair), growth(*pair))
        if pair[0][0] != pair[1][0]
        else (what, f"{figure(min(seconds for _, seconds, _ in pair) * 1000)} ms", "", "")
        for timings in jobs.values()
        for what, pair in timings.items()
    )
    found = {"interfaces": table(("Call", *interfaces), matrix)} if interfaces else {}
    return found | ({"jobs": table(("Job", "Small", "Large", "Time for each item"), listed)} if jobs else {})


def render(results: dict, page: Path = PAGE) -> None:
    """Fill each pair of `<!-- name -->` and `<!-- end -->`. A place with no results is emptied."""
    if not results:
        raise SystemExit("there are no results to render: run `make bench` first")
    if small := [name for name, part in results.items() if part["size"] != 1]:
        raise SystemExit(f"the page describes runs of size 1, so run these again: {' '.join(small)}")
    found = tables(results)
    if "load" in results:
        _plot(results["load"]["figures"], page.with_name(PLOT))
        found["load"] = f"![Latency and fills against offered load]({PLOT})\n\n{found['load']}"

    def filled(place: re.Match) -> str:
        return "\n\n".join(filter(None, (f"<!-- {place[1]} -->", found.get(place[1]), "<!-- end -->")))

    page.write_text(re.sub(r"<!-- (\w+) -->.*?<!-- end -->", filled, page.read_text("utf-8"), flags=re.DOTALL), "utf-8")


def _plot(steps: list[dict], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    drawing = Figure(figsize=(10, 4), layout="constrained")
    latency, throughput = drawing.subplots(1, 2)
    for faults, name, colour in ((False, "no faults", "tab:blue"), (True, "faults", "tab:orange")):
        for axes, value, style, label in (
            (latency, "p50", "o-", f"p50, {name}"),
            (latency, "p99", "^--", f"p99, {name}"),
            (throughput, "rate", "o-", name),
        ):
            points = [(step["offered"], step[value]) for step in steps if step["faults"] == faults and value in step]
            axes.plot(*zip(*points, strict=True), style, color=colour, label=label)
    latency.set(yscale="log", ylabel="Due time to durable fill, ms")
    throughput.set(ylabel="Filled a second", ylim=0)
    offered = sorted({step["offered"] for step in steps})
    for axes in (latency, throughput):
        axes.set(xlabel="Offered, thousands a second", xscale="log")
        axes.set_xticks(offered, [f"{rate / 1000:g}" for rate in offered])
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.grid(alpha=0.3)
        axes.legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tradeonce"}):
        drawing.savefig(path, metadata={"Date": None})
