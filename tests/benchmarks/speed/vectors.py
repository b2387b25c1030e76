"""Embeddings kept between runs, so that only the first waits minutes for them."""

import sqlite3
from contextlib import closing

from tests.support.needs import ROOT

_FOLDER = ROOT / ".build/bench-vectors"


def restore(database, catalog):
    if (kept := _FOLDER / f"{catalog}.db").exists():
        _execute(database, kept, "INSERT OR IGNORE INTO main.vectors SELECT * FROM kept.vectors")


def keep(database, catalog):
    _FOLDER.mkdir(parents=True, exist_ok=True)
    draft = _FOLDER / database.name
    _execute(database, draft, "CREATE TABLE kept.vectors AS SELECT * FROM main.vectors")
    draft.replace(_FOLDER / f"{catalog}.db")


def _execute(database, kept, statement):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("ATTACH ? AS kept", [str(kept)])
        connection.execute(statement)
