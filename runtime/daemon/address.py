"""Where the API listens, and the rule that tokens never cross a network in the clear."""

import ipaddress
import os
import socket
import ssl
import stat
from pathlib import Path

from msgspec import Struct

from tradeonce.actors.errors import InvalidInput

BACKLOG = 2048


class Address(Struct, frozen=True):
    """With no `port`, `host` is the path of a Unix socket. `tls` is the files of the certificate and its key."""

    host: str
    port: int | None
    tls: tuple[str, str] | None = None
    public: bool = False

    @staticmethod
    def read(
        listen: str | int, folder: Path = Path(), tls: tuple[str, str] | None = None, proxied: bool = False
    ) -> "Address":
        text = str(listen).strip()
        if text.startswith(("unix:", "/")):
            return Address(str(folder / os.path.expanduser(text.removeprefix("unix:"))), None, tls, proxied)
        host, _, port = text.removeprefix("http://").rstrip("/").rpartition(":")
        if not (port.isascii() and port.isdecimal() and len(port) < 6 and int(port) < 65536) or "/" in host:
            raise InvalidInput('listen must be a host and port such as "127.0.0.1:8650", or "unix:PATH"')
        host = host.strip("[]") or "127.0.0.1"
        try:
            local = host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            local = False
        if not (local or tls or proxied):
            raise InvalidInput(
                f"listen: {host} is not loopback, so tokens would travel unencrypted; in the daemon's config add "
                'tls = { certificate = "FILE", key = "FILE" }, or behind_tls_proxy = true if a proxy provides TLS'
            )
        return Address(host, int(port), tls, proxied or not local)

    def url(self, listener: socket.socket) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{listener.getsockname()[1]}"

    def context(self) -> ssl.SSLContext | None:
        if self.tls is None:
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(*self.tls, password="")
        except OSError as error:
            raise InvalidInput(
                f"tls: {self.tls[0]} and its key must be a matching pair of PEM files, with no password: {error}"
            ) from None
        return context

    def bind(self) -> socket.socket:
        try:
            if self.port is None:
                self._remove_stale()
                return socket.create_server(self.host, family=socket.AF_UNIX, backlog=BACKLOG)
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            listener = socket.create_server((self.host, self.port), family=family, backlog=BACKLOG)
        except OSError as error:
            raise InvalidInput(f"cannot listen: {error}; is another daemon running there?") from None
        # Accepted connections inherit this. Without it each reply's body waits for the peer's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def _remove_stale(self) -> None:
        if os.path.exists(self.host) and stat.S_ISSOCK(os.stat(self.host).st_mode):
            with socket.socket(socket.AF_UNIX) as probe:
                try:
                    probe.connect(self.host)
                except ConnectionRefusedError:
                    os.unlink(self.host)
