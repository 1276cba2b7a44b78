"""One ID for an execution, even if the stream and the activities should name it differently.

They agree on paper accounts, but Alpaca does not promise it, and two names would count each fill twice.
"""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from msgspec.structs import replace

from tradeonce.actors.venue import Execution

REMEMBERED = 10_000

_Mark = tuple[str, Decimal, Decimal, Decimal]


class Twins:
    """Pairs fills by order, cumulative quantity, size and price. The name that was heard first stands."""

    def __init__(self) -> None:
        self._agree = False
        self._heard: dict[str, tuple[str, bool]] = {}
        self._single: dict[_Mark, tuple[str, bool]] = {}
        self.disagree = False

    def named(self, execution: Execution, cumulative: Decimal | None, streamed: bool) -> Execution:
        if self._agree:
            return execution
        if execution.amends:
            amends = self._name(execution.amends)
            # What trades in a busted fill's place looks just like it, and is not its twin.
            self._single = {mark: one for mark, one in self._single.items() if one != (amends, not streamed)}
            return replace(execution, amends=amends)
        if execution.id in self._heard:
            self._agree = not self.disagree and self._heard[execution.id][1] != streamed
        elif cumulative:
            mark = execution.broker_id, cumulative, execution.quantity, execution.price
            name, first_streamed = self._single.pop(mark, (execution.id, streamed))
            if first_streamed == streamed:
                name = execution.id
                self._single[mark] = name, streamed
            self._remember(execution.id, name, streamed)
        return replace(execution, id=self._name(execution.id))

    def renamed(self, ids: Sequence[str]) -> dict[str, str] | None:
        """Once the channels disagree, which of these IDs go by another name. Reads overlap, so a restart needs it."""
        return {each: name for each in ids if (name := self._name(each)) != each} if self.disagree else None

    def restore(self, renamed: Mapping[str, str] | None) -> None:
        self.disagree |= renamed is not None
        for each, name in (renamed or {}).items():
            self._remember(each, name, streamed=False)

    def _name(self, each: str) -> str:
        return self._heard[each][0] if each in self._heard else each

    def _remember(self, each: str, name: str, streamed: bool) -> None:
        self._heard[each] = name, streamed
        self.disagree |= name != each
        if len(self._heard) > REMEMBERED:
            del self._heard[next(iter(self._heard))]
        if len(self._single) > REMEMBERED:
            del self._single[next(iter(self._single))]
