"""Tokens, and what each may call."""

import hashlib
import hmac
from collections.abc import Iterable

from msgspec import Struct

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.limits import Budget, Caller
from tradeonce.actors.values import choice, label, tag
from tradeonce.adapters.secrets import Secret, Source
from tradeonce.routes import Forbidden, Route, Unauthorized

SHORTEST_PUBLIC_SECRET = 16
_RANK = {"reader": 0, "trader": 1, "operator": 2}


class Token(Struct, frozen=True):
    """`owner` is the token's name if it touches only its own intents, and None if it touches all."""

    name: str
    role: str
    digest: bytes
    accounts: frozenset[str] | None
    strategy: str | None
    caller: Caller
    owner: str | None
    run: str | None = None
    """For an agent, the run that its orders belong to, whatever it says."""

    def __repr__(self) -> str:
        return f"Token({self.name!r}, {self.role!r})"

    @staticmethod
    def make(
        name: str,
        secret: Source,
        role: str,
        accounts: frozenset[str] | None = None,
        strategy: str | None = None,
        budget: Budget | None = None,
        run_budget: Budget | None = None,
        run: str | None = None,
        public: bool = False,
    ) -> "Token":
        name, role = label("a token's name", name), choice("role", role, (*_RANK, "agent"))
        value = Secret("secret", secret).reveal()
        if public and len(value) < SHORTEST_PUBLIC_SECRET:
            raise InvalidInput(f"secret must have at least {SHORTEST_PUBLIC_SECRET} characters beyond loopback")
        if role == "agent" and (budget is None or budget.orders is None or budget.notional is None):
            raise InvalidInput("an agent needs a daily budget, such as budget = { orders = 20, notional = 5000 }")
        if strategy is not None and role in ("reader", "operator"):
            raise InvalidInput(f"only a trader or an agent can be tied to a strategy, and this is a {role}")
        if run is not None and role != "agent":
            raise InvalidInput(f"only an agent is given its run, and this is a {role}")
        tied = role in ("trader", "agent") and any(tie is not None for tie in (accounts, strategy, budget, run_budget))
        caller = Caller(name, budget, run_budget, confined=tied, pays_for_exits=role == "agent")
        digest, owner = _digest(value.encode()), name if tied else None
        return Token(name, role, digest, accounts, tag("strategy", strategy), caller, owner, tag("run", run))

    def may_use(self, account: str) -> bool:
        return self.accounts is None or account in self.accounts

    def check(self, route: Route) -> None:
        if self.role == "agent":
            if not route.agent:
                raise Forbidden(f"the token {self.name} is an agent's, and an agent may not call {route.name}")
        elif route.role == "agent" or _RANK[self.role] < _RANK[route.role]:
            raise Forbidden(f"{route.name} needs the role {route.role}, and the token {self.name} has {self.role}")


def authenticate(tokens: Iterable[Token], authorization: bytes) -> Token:
    scheme, _, secret = authorization.partition(b" ")
    if scheme.lower() != b"bearer":
        raise Unauthorized("send a token, as `Authorization: Bearer TOKEN`")
    digest = _digest(secret.strip())
    if found := [token for token in tokens if hmac.compare_digest(token.digest, digest)]:
        return found[0]
    raise Unauthorized("this daemon has no such token")


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()
