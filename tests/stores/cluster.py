"""A real PostgreSQL on loopback, and a proxy through which its link can be broken."""

import os
import pwd
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

PASSWORD = "made-up-password"


def binaries():
    """The folder of PostgreSQL's server programs, or None."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).resolve().parent if found[0] else None


class Cluster:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._server = None
        self._as = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            self._as |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        options = ["-D", "data", "-U", "admin", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8"]
        subprocess.run(
            [binaries() / "initdb", *options, "--no-locale", "--no-sync"], check=True, capture_output=True, **self._as
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def url(self, journal=None, port=None, **parameters):
        query = "&".join(f"{name}={value}" for name, value in {"journal": journal, **parameters}.items() if value)
        return f"postgresql://trader:{PASSWORD}@127.0.0.1:{port or self.port}/postgres{query and '?'}{query}"

    def sql(self, statement, journal="main"):
        """As the superuser, which the product never is."""
        import psycopg

        with psycopg.connect(
            self.url(), user="admin", autocommit=True, options=f"-csearch_path=tradeonce_{journal}"
        ) as database:
            cursor = database.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def start(self):
        options = ["-D", "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        with open(self._folder / "log", "ab") as log:
            self._server = subprocess.Popen([binaries() / "postgres", *options], stdout=log, stderr=log, **self._as)
        ready = [binaries() / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "admin"]
        while subprocess.run([*ready, "-d", "postgres"]).returncode:
            if self._server.poll() is not None:
                raise RuntimeError((self._folder / "log").read_text())
            time.sleep(0.05)

    def stop(self):
        """As a crash would: without a checkpoint, so that the next start recovers from the log."""
        if self._server is not None:
            self._server.send_signal(signal.SIGQUIT)
            self._server.wait()


@contextmanager
def running_cluster(under=None):
    with tempfile.TemporaryDirectory(prefix="tradeonce-postgres-", dir=under) as folder:
        cluster = Cluster(folder)
        try:
            cluster.start()
            cluster.sql(f"CREATE ROLE trader LOGIN PASSWORD '{PASSWORD}'; ALTER DATABASE postgres OWNER TO trader")
            yield cluster
        finally:
            cluster.stop()


class Proxy:
    """While `flowing` is clear, bytes are held back in silence. They arrive, late, when it is set again."""

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._trap = None
        self.port = self._listener.getsockname()[1]
        self.sprung = threading.Event()
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def trap(self, marker, fault):
        """Break the next request that holds `marker`: request_lost, reply_lost, request_late or half_sent."""
        self._trap = marker, fault
        self.sprung.clear()

    def deliver_late(self):
        server, data = self._late
        with server:
            server.sendall(data)
            return server.recv(65536)

    def close(self):
        self.flowing.set()
        _hang_up(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        server = None
        try:
            server = socket.create_connection(("127.0.0.1", self._target))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                self.flowing.wait()
                if not data:
                    return
                if source is client and self._trap and self._trap[0] in data:
                    (_, fault), self._trap = self._trap, None
                    if fault == "reply_lost":
                        server.sendall(data)
                        server.recv(65536)
                    elif fault in ("request_late", "half_sent"):
                        sent = len(data) - 1 if fault == "half_sent" else 0
                        server.sendall(data[:sent])
                        self._late, server = (server, data[sent:]), None
                    self.sprung.set()
                    return
                (server if source is client else client).sendall(data)
        except OSError:
            pass
        finally:
            _hang_up(client, server)


def _hang_up(*ends):
    for end in filter(None, ends):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
