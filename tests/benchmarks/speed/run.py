"""What the cases of one run have in common: its size, its folder and its tokens."""

import json
import sqlite3
import subprocess
import uuid
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.benchmarks.speed import service
from tests.benchmarks.speed.processes import ENVIRONMENT
from tests.benchmarks.speed.workload import CLIENT
from tests.support.processes import TOOLCRIB


@dataclass(frozen=True)
class Run:
    folder: Path
    quick: bool

    def count(self, full, *, quick):
        return quick if self.quick else full

    def serve(self, database=None, **options):
        """A `toolcrib serve` process, on a new database unless it is given one."""
        return service.serving(database or self.database(), self._tokens, **options)

    def database(self, name=None):
        """A SQLite file that starts with the tokens in it. One name always gives the same file."""
        path = self.folder / f"{name or uuid.uuid4().hex}.db"
        if self._tokens and not path.exists():
            with (
                closing(sqlite3.connect(self._template)) as template,
                closing(sqlite3.connect(path)) as copy,
            ):
                template.backup(copy)
        return path

    @property
    def _template(self):
        return self.folder / "template.db"

    @cached_property
    def _tokens(self):
        def create(name, role):
            command = [TOOLCRIB, "--db", self._template, "token", "create", name, "--role", role]
            output = subprocess.check_output([*command, "--json"], env=ENVIRONMENT)
            return json.loads(output)["secret"]

        return service.Tokens(admin=create("admin", "admin"), client=create(CLIENT, "client"))
