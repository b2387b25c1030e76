"""Every test here that asks for `db`, or for a service, runs on SQLite and on PostgreSQL."""

from contextlib import closing

import pytest

from tests.support.postgres import running_postgres
from toolcrib_server.store.database import Database
from toolcrib_server.store.migrate import bring_up_to_date
from toolcrib_server.testing import local_service


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """The location of an empty database."""
    if request.param == "sqlite":
        return str(tmp_path / "toolcrib.db")
    return request.getfixturevalue("postgres").new_schema()


@pytest.fixture
def database(db):
    with closing(Database(db)) as opened:
        bring_up_to_date(opened)
        yield opened


@pytest.fixture
def service(db):
    with local_service(db) as running:
        yield running
