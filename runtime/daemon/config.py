"""The daemon's TOML file. Relative paths in it start from the file's own folder."""

import hashlib
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from tradeonce.actors.errors import InvalidInput
from tradeonce.actors.limits import Budget, Limits
from tradeonce.actors.settings import Settings
from tradeonce.actors.venue import Venue
from tradeonce.adapters.alert_sinks import Webhook
from tradeonce.adapters.registry import make_venue
from tradeonce.adapters.secrets import Secret
from tradeonce.adapters.stores import is_url, store_for
from tradeonce.adapters.stores.sql import SqlStore
from tradeonce.daemon.access import Token
from tradeonce.daemon.address import Address
from tradeonce.daemon.journals import DefaultJournal
from tradeonce.daemon.paper import PaperMarket, StoredPaper
from tradeonce.daemon.places import DEFAULT_ACCOUNT, DEFAULT_LISTEN, data_folder, make_operator_token
from tradeonce.daemon.tables import at, nearest, read, table

_NAME = re.compile(r"\w[\w.-]{0,63}")
_OWN_KEYS = ("venue", "journal", "limits", *Settings.__struct_fields__)


class SecretMissing(InvalidInput):
    """The file is right, but a variable or file that it names is not there, or not yet."""

    code = "secret_missing"


class _Tls(Struct):
    certificate: str
    key: str


class _Token(Struct):
    secret: str
    role: str
    accounts: frozenset[str] | None = None
    strategy: str | None = None
    budget: Budget | None = None
    run_budget: Budget | None = None
    run: str | None = None


class _Webhook(Struct):
    url: str
    kind: str = "json"
    chat_id: str | int | None = None


class _Alerts(Struct):
    page_after: float = 60.0
    webhooks: dict[str, _Webhook] = {}

    def __post_init__(self) -> None:
        if not 0 <= self.page_after <= 86400:
            raise InvalidInput("page_after must be from 0 to 86400 seconds")


class _File(Struct):
    listen: str | int = DEFAULT_LISTEN
    tls: _Tls | None = None
    behind_tls_proxy: bool = False
    accounts: dict[str, dict[str, Any]] = {}
    tokens: dict[str, _Token] = {}
    alerts: _Alerts | None = None


class Alerting(Struct, frozen=True):
    page_after: float = 60.0
    webhooks: dict[str, Webhook] = {}


class Account(Struct, frozen=True):
    name: str
    venue: str
    journal: str
    limits: Limits
    settings: dict[str, Any]
    options: dict[str, Any]
    where: str
    beside: tuple[str, ...] = ()
    """Every account in its config."""
    journal_given: bool = True
    alike: tuple[str, ...] = ()
    """The journals of the accounts in its config that have its venue and key."""

    def __repr__(self) -> str:
        return f"Account({self.name!r})"

    @property
    def shared(self) -> bool:
        """Whether other daemons may stand by for it."""
        return is_url(self.journal)

    def store(self) -> SqlStore:
        if not self.journal_given:
            return DefaultJournal(self.journal, self.alike)
        return store_for(self.journal, self.name, self.beside)

    def fingerprint(self) -> bytes:
        """Changes with anything that only a restart of the account applies, the content of its secrets included."""
        try:
            sources = {name: value for name, value in self.options.items() if str(value).startswith(("env:", "file:"))}
            secrets = [Secret(name, source, multiline=True).reveal() for name, source in sources.items()]
        except InvalidInput as error:
            raise SecretMissing(f"{self.where}: {error}") from None
        return hashlib.sha256(repr((self.venue, self.journal, self.settings, self.options, secrets)).encode()).digest()

    def make_venue(self) -> Venue:
        self.fingerprint()
        with at(self.where):
            if self.venue == "paper":
                name = hashlib.sha256(str(self.store()).encode()).hexdigest()[:16]
                path = data_folder() / f"{name}.paper" if self.shared else Path(f"{self.journal}.paper")
                return StoredPaper(path, read(PaperMarket, self.options, ""))
            return make_venue(self.venue, self.options)


class Config(Struct, frozen=True):
    listen: Address
    accounts: dict[str, Account]
    tokens: list[Token]
    alerting: Alerting
    default_token: bool
    """It names no tokens, so the operator's is the one in the data folder."""


def load(path: str | os.PathLike[str] | None, listen: str | None = None) -> Config:
    """With no file, one paper account in the user's data folder. `listen` takes the place of the file's."""
    if path is None:
        data_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        return _config({"accounts": {DEFAULT_ACCOUNT: {"venue": "paper"}}}, data_folder(), listen, "the defaults")
    with at(str(path)):
        try:
            document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InvalidInput(f"cannot be read: {error.strerror}; `tradeonce init` writes a config") from None
        except UnicodeDecodeError:
            raise InvalidInput("is not UTF-8 text; save it again as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            fix = "text goes in straight quotes, a Windows path in 'single' ones, numbers have no commas"
            fix += ", and spaces must be plain ones, which text pasted from a page may not have"
            raise InvalidInput(f"is not valid TOML: {error}; {fix}") from None
        return _config(document, Path(path).absolute().parent, listen, str(path))


def _config(document: dict[str, Any], folder: Path, listen: str | None, origin: str) -> Config:
    file = read(_File, document, "")
    tls = (_path(file.tls.certificate, folder), _path(file.tls.key, folder)) if file.tls else None
    address = Address.read(listen or file.listen, folder, tls, file.behind_tls_proxy)
    if not file.accounts:
        raise InvalidInput('there is no account; add [accounts.main] with venue = "paper"')
    accounts = {name: _account(name, given, folder, origin, (*file.accounts,)) for name, given in file.accounts.items()}
    accounts = {name: replace(one, alike=_alike(one, accounts.values())) for name, one in accounts.items()}
    journals: dict[str, str] = {}
    for name, account in accounts.items():
        with at(f"accounts.{name}.journal"):
            other = journals.setdefault(str(account.store()), name)
        if other != name:
            raise InvalidInput(f"accounts.{name}.journal is also that of {other}; give each account its own")
    alerts, webhooks = file.alerts or _Alerts(), {}
    for name, hook in alerts.webhooks.items():
        with at(f"alerts.webhooks.{name}"):
            webhooks[name] = Webhook(_anchored(hook.url, folder), hook.kind, hook.chat_id)
    given = file.tokens or {"operator": _Token(make_operator_token(), "operator")}
    tokens: list[Token] = []
    for name, one in given.items():
        with at(f"tokens.{name}"):
            if unknown := (one.accounts or frozenset()) - accounts.keys():
                raise InvalidInput(f"accounts names {min(unknown)!r}, but there is only {', '.join(accounts)}")
            token = Token.make(name, **asdict(one) | {"secret": _anchored(one.secret, folder)}, public=address.public)
            if twin := next((other for other in tokens if other.digest == token.digest), None):
                raise InvalidInput(f"secret is also that of {twin.name}; give each token its own")
            tokens.append(token)
    return Config(address, accounts, tokens, Alerting(alerts.page_after, webhooks), not file.tokens)


def _account(name: str, given: dict[str, Any], folder: Path, origin: str, beside: tuple[str, ...]) -> Account:
    where = f"accounts.{name}"
    if not _NAME.fullmatch(name):
        raise InvalidInput(f"{where}: an account's name is at most 64 letters, digits, dots, dashes and underscores")
    options = {key: _anchored(value, folder) for key, value in given.items() if key not in _OWN_KEYS}
    for key in options:
        if key != "symbols" and (close := nearest(key, Limits.__struct_fields__, 0.85)):
            raise InvalidInput(f"{where}.{key} is a limit; write limits = {{ {close} = ... }}")
        if close := nearest(key, _OWN_KEYS, 0.85):
            raise InvalidInput(f"{where}.{key} is not a known key; did you mean {close}?")
        if key in _File.__struct_fields__:
            raise InvalidInput(f"{where}.{key} is the whole daemon's; move it above the first table")
    if isinstance(live := options.get("live"), str) and live.strip().lower() in ("true", "false"):
        options["live"] = live.strip().lower() == "true"
    venue, journal = given.get("venue"), given.get("journal", f"{name}.db")
    if not isinstance(venue, str):
        raise InvalidInput(f'{where}.venue must name the broker, such as venue = "alpaca"')
    if not isinstance(journal, str) or not journal.strip():
        raise InvalidInput(f"{where}.journal must be a file's name or a postgresql:// address, in quotes")
    if journal.startswith(("env:", "file:")):
        journal = Secret(f"{where}.journal", _anchored(journal, folder)).reveal()
    settings = read(Settings, {key: given[key] for key in Settings.__struct_fields__ if key in given}, where)
    limits = read(Limits, table(given.get("limits", {}), f"{where}.limits"), f"{where}.limits")
    journal = journal if "://" in journal else _path(journal, folder)
    venue, where = venue.strip().lower(), f"{origin}: {where}"
    return Account(name, venue, journal, limits, asdict(settings), options, where, beside, "journal" in given)


def _alike(account: Account, others: Iterable[Account]) -> tuple[str, ...]:
    login = (account.venue, account.options.get("key"))
    return tuple(one.journal for one in others if (one.venue, one.options.get("key")) == login and not one.shared)


def _path(text: str, folder: Path) -> str:
    return os.path.normpath(folder / os.path.expanduser(text))


def _anchored(value: Any, folder: Path) -> Any:
    return f"file:{_path(value[5:], folder)}" if isinstance(value, str) and value.startswith("file:") else value
