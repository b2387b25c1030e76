"""What the cases of one run have in common: its size, its folder and its tokens."""

import json
import sqlite3
import subprocess
import uuid
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.benchmarks.speed import service, vectors
from tests.benchmarks.speed.processes import ENVIRONMENT
from tests.benchmarks.speed.workload import CLIENT
from tests.support.processes import TOOLCRIB


@dataclass(frozen=True)
class Run:
    folder: Path
    quick: bool

    def count(self, full, *, quick):
        return quick if self.quick else full

    @contextmanager
    def serve(self, database=None, *, catalog=None, **options):
        """A `toolcrib serve` process, on a new database unless it is given one.

        With `catalog`, the vectors that it makes are kept under that name for later databases.
        """
        database = database or self.database(catalog)
        with service.serving(database, self._tokens, **options) as running:
            yield running
        if catalog:
            vectors.keep(database, catalog)

    def database(self, catalog=None):
        """A new SQLite file that has the tokens in it, and any vectors kept for the catalog."""
        _ = self._tokens  # making them makes the template
        path = self.folder / f"{uuid.uuid4().hex}.db"
        with (
            closing(sqlite3.connect(self._template)) as template,
            closing(sqlite3.connect(path)) as copy,
        ):
            template.backup(copy)
        if catalog:
            vectors.restore(path, catalog)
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

        self._template.unlink(missing_ok=True)  # an earlier try may have got half way
        return service.Tokens(admin=create("admin", "admin"), client=create(CLIENT, "client"))
