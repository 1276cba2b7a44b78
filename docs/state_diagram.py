"""Redraws the state diagram in architecture.md from the moves that the code allows."""

import re
from itertools import permutations
from pathlib import Path

from tradeonce.actors.states import ENDED, MOVES, NOT_PLACED, PREPARED, WORKING

PAGE = Path(__file__).with_name("architecture.md")
BOXES = {"working": WORKING, "ended": ENDED}


def diagram() -> str:
    lines = [f"[*] --> {PREPARED}"]
    for name, states in BOXES.items():
        lines += [f"state {name} {{", *(f"    {state}" for state in sorted(states)), "}"]
    left = {(before, after) for before, afters in MOVES.items() for after in afters}
    # The page says these in words: twenty arrows in one box could not be read.
    if not left >= (among_ended := set(permutations(ENDED, 2))):
        raise ValueError("an ended state can no longer become every other, so the page's words are wrong")
    left -= among_ended
    nodes = BOXES | {state: {state} for state in MOVES}
    for source, befores in nodes.items():
        for target, afters in nodes.items():
            if left >= (moves := {(before, after) for before in befores for after in afters}):
                left -= moves
                lines.append(f"{source} --> {target}" + (": late news" if befores <= ENDED | {NOT_PLACED} else ""))
    return "\n    ".join(["stateDiagram-v2", *lines])


def redrawn() -> str:
    return re.sub(r"```mermaid\n.*?```", f"```mermaid\n{diagram()}\n```", PAGE.read_text("utf-8"), flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(redrawn(), "utf-8")
