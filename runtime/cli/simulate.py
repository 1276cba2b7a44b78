"""`tradeonce simulate`: seeded runs of the real actors against a misbehaving broker."""

import os
import time
from collections import Counter
from typing import Annotated

import typer

_TAIL = 80


def simulate(
    seeds: Annotated[int, typer.Option(min=1, max=10**9, help="How many seeds to run.")] = 100,
    start: Annotated[int, typer.Option(min=0, max=10**18, help="The first seed.")] = 0,
    workers: Annotated[int | None, typer.Option(min=1, max=256, help="Processes; by default one a core.")] = None,
    timeline: Annotated[bool, typer.Option("--timeline", help="Print each seed's whole timeline.")] = False,
    coverage: Annotated[bool, typer.Option("--coverage", help="Print how often each rule and move was met.")] = False,
) -> None:
    """Run the real actors through seeded faults on a virtual clock, and check them against the broker's records."""
    from rich.console import Console
    from rich.progress import track

    from tradeonce.simulation.coverage import ENFORCED_FROM, required, unreached
    from tradeonce.simulation.seeds import run_seed, run_seeds

    began, wanted, console = time.monotonic(), range(start, start + seeds), Console(stderr=True)
    runs = (run_seed(seed, True) for seed in wanted) if timeline else run_seeds(wanted, workers or os.cpu_count() or 1)
    reached, failed = Counter[str](), 0
    shown = track(runs, "Simulating", seeds, console=console, transient=True, disable=not console.is_terminal)
    for done, run in enumerate(shown, 1):
        reached.update(run.reached)
        if timeline or (run.violation and not failed):
            print("\n".join(run.timeline if timeline else run.timeline[-_TAIL:]))
        if run.violation:
            failed += 1
            print(f"seed {run.seed} violates {run.violation.rule}: {run.violation.text.splitlines()[0]}")
            print(f"  replay it: tradeonce simulate --seeds 1 --start {run.seed} --timeline", flush=True)
        if not console.is_terminal and done % 1000 == 0 and done < seeds:
            console.print(f"{done:,} of {seeds:,} seeds, {failed} violations")
    if coverage:
        print("\n".join(f"{reached[name]:>10,}  {name}" for name in required()))
    missed = unreached(reached)
    incomplete = bool(missed) and seeds >= ENFORCED_FROM
    if incomplete:
        print(f"never reached: {', '.join(missed)}")
    print(
        f"{seeds:,} seeds from {start}, {reached['S1']:,} orders sent, {failed} violations, "
        f"{len(required()) - len(missed)} of {len(required())} rules and moves reached, "
        f"{time.monotonic() - began:.1f} s"
    )
    if failed or incomplete:
        raise typer.Exit(1)


COMMANDS = (simulate,)
