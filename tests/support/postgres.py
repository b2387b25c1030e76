"""A real PostgreSQL of the tests' own, on loopback, which they can stop and freeze."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.needs import need
from tests.support.processes import children_of, eventually, held_port

PASSWORD = "only-for-these-tests"


class Postgres:
    def __init__(self, programs, folder, port):
        self._programs, self._folder, self.port = programs, folder, port
        self._numbers = itertools.count()
        self._as_owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            owner = pwd.getpwnam("nobody")
            os.chown(folder, owner.pw_uid, owner.pw_gid)
            self._as_owner |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        flags = "-D data -U toolcrib -A password --pwfile password -E UTF8 --locale C --no-sync"
        self.run("initdb", *flags.split())

    def run(self, program, *arguments):
        """Runs one of PostgreSQL's programs in the server's folder."""
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **self._as_owner)
        assert done.returncode == 0, done.stderr

    def start(self):
        flags = f"-D data -h 127.0.0.1 -p {self.port} --fsync=off --unix_socket_directories="
        log = self._folder / "log"
        with log.open("ab") as stderr:
            command = [self._programs / "postgres", *flags.split()]
            self._process = subprocess.Popen(command, stderr=stderr, **self._as_owner)

        def answers():
            assert self._process.poll() is None, log.read_text()
            with suppress(psycopg.OperationalError), psycopg.connect(self.url("postgres")):
                return True

        eventually(answers, 60)

    def stop(self):
        """At once, as in a crash: connections drop, and the next start replays the journal."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        self._process.send_signal(signal.SIGSTOP)
        pids = [*children_of(self._process.pid), self._process.pid]
        try:
            _signal_each(pids, signal.SIGSTOP)
            yield
        finally:
            _signal_each(pids, signal.SIGCONT)

    def url(self, name):
        return f"postgresql://toolcrib:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self, options=""):
        """The URL of an empty database."""
        name = f"db{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def new_schema(self):
        """A URL that leads to an empty schema, which is far quicker to make than a database."""
        name = f"schema{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url('postgres')}?options=-csearch_path%3D{name}"


@contextmanager
def running_postgres():
    programs = _programs()
    need(programs, "PostgreSQL is not installed; install its server to test on it too")
    with tempfile.TemporaryDirectory(prefix="toolcrib-pg-") as folder, held_port() as port:
        server = Postgres(programs, Path(folder), port)
        server.start()
        try:
            yield server
        finally:
            server.stop()


def _programs():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))[-1:]]
    return next((Path(initdb).resolve().parent for initdb in found if initdb), None)


def _signal_each(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
