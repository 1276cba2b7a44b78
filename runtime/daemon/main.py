"""The daemon's life: listen, host every account, reload on SIGHUP and drain on SIGTERM."""

import logging
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from tradeonce.actors.errors import InvalidInput, JournalError
from tradeonce.daemon.app import Site, make_app
from tradeonce.daemon.config import Config, SecretMissing, load
from tradeonce.daemon.host import Host
from tradeonce.daemon.places import token_file
from tradeonce.daemon.server import Server

log = logging.getLogger("tradeonce")

_ANNOUNCE_WITHIN = 5.0


class Daemon:
    def __init__(self, path: Path | None, listen: str | None = None) -> None:
        self._path, self._listen = path, listen
        self._hosts: dict[str, Host] = {}
        self._failure: Exception | None = None
        self._config = self._read()
        self._site = Site(self._config.tokens, {})
        self._server = Server(make_app(self._site), self._config.listen)
        if self._config.default_token:
            log.info("the operator's token, which the console asks for, is in %s", token_file())

    def _read(self) -> Config:
        """An account that lacks its secret waits for it, unless it is running now or no account could."""
        config, missing = load(self._path, self._listen), []
        for name, account in config.accounts.items():
            try:
                account.make_venue()
            except SecretMissing as error:
                missing.append(error)
                if len(missing) == len(config.accounts) or (name in self._hosts and not self._hosts[name].error):
                    raise
        return config

    async def run(self, announce: Callable[[str], None]) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with self._server.serving(), anyio.create_task_group() as hosts:
                self._apply(hosts)
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._see_started, announce, tasks.cancel_scope)
                    await self._obey(signals, hosts)
                    tasks.cancel_scope.cancel()
                for host in self._hosts.values():
                    host.stop()
        if self._failure is not None:
            raise self._failure

    async def _see_started(self, announce: Callable[[str], None], running: anyio.CancelScope) -> None:
        hosts = list(self._hosts.values())
        with anyio.move_on_after(_ANNOUNCE_WITHIN):
            for host in hosts:
                await host.tried.wait()
        if all(isinstance(host.error, JournalError | InvalidInput) and not host.account.shared for host in hosts):
            self._failure = hosts[0].error
            running.cancel()
        else:
            announce(self._server.url)

    async def _obey(self, signals: AsyncIterator[signal.Signals], hosts: TaskGroup) -> None:
        while await anext(signals) == signal.SIGHUP:
            try:
                config = self._read()
                self._server.renew(config.listen)
            except Exception as error:
                ours = isinstance(error, InvalidInput)
                why = error if ours else type(error).__name__
                log.error("the old config stays in force: %s", why, exc_info=not ours)
            else:
                self._config = config
                self._apply(hosts)
                log.info("the config was reloaded")
        log.info("draining")

    def _apply(self, hosts: TaskGroup) -> None:
        accounts = self._config.accounts
        for name in self._hosts.keys() - accounts.keys():
            self._hosts.pop(name).stop()
        for name, account in accounts.items():
            if name in self._hosts:
                self._hosts[name].update(account)
            else:
                self._hosts[name] = Host(account, lambda: self._config.alerting)
                hosts.start_soon(self._hosts[name].run)
        self._site.tokens = self._config.tokens
        self._site.accounts = {name: self._hosts[name].served for name in accounts}
