"""Real PostgreSQL and Temporal servers on loopback, which can be stopped and started again."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.live.servers import free_port, program, unavailable
from tests.support import until

PASSWORD = "a-database-password"


class Server:
    user = None
    stop_signal = signal.SIGINT

    def __enter__(self):
        self.port, self.folder = free_port(), Path(tempfile.mkdtemp(prefix="graph-nerve-test-"))
        self.prepare()
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        log = self.folder / "log"
        with log.open("a") as file:
            self.process = subprocess.Popen(
                self.words(), stdout=file, stderr=file, user=self.user, cwd=self.folder
            )
        until(lambda: self.process.poll() is not None or self.is_ready(), 120)
        if self.process.poll() is not None:
            unavailable(f"{self.words()[0]} did not start: {log.read_text()}")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)


class PostgresServer(Server):
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    stop_signal = signal.SIGQUIT  # As in a crash.

    def prepare(self):
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
        flags = ["-U", "admin", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "-N"]
        words = [program("initdb"), *flags, "--no-locale", "data"]
        subprocess.run(words, user=self.user, cwd=self.folder, check=True, capture_output=True)

    def words(self):
        settings = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-N", "200"]
        return [program("postgres"), "-D", "data", *settings]

    def url(self, user="admin", database="postgres"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        """Creates a database whose owner is not a superuser, and returns its URL."""
        name = f"runs_{secrets.token_hex(4)}"
        with psycopg.connect(self.url(), autocommit=True) as admin:
            admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
            admin.execute(f"CREATE DATABASE {name} OWNER {name}")
        return self.url(name, name)

    def load(self, dump):
        """Loads an SQL dump into the database that `GRAPH_NERVE_DB` names."""
        with psycopg.connect(os.environ["GRAPH_NERVE_DB"]) as database:
            database.execute(dump.read_text())


class TemporalServer(Server):
    stop_signal = signal.SIGKILL

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def words(self):
        place = ["--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", "temporal.db"]
        return [program("temporal"), "server", "start-dev", "--headless", *place]

    def command(self, *words):
        words = [program("temporal"), *words, "--address", self.address]
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    def is_ready(self):
        return self.command("workflow", "count").returncode == 0
