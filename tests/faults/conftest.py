"""Real processes on loopback. What the tests measure is printed at the end of the run."""

import pytest

from tests.support.postgres import running_postgres


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["postgresql", "sqlite"])
def db(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "toolcrib.db")
    return request.getfixturevalue("postgres").new_schema()


@pytest.fixture
def report(record_property):
    return lambda text: record_property("measured", text)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("measured")
    for outcome in terminalreporter.getreports(""):
        for _, text in outcome.user_properties if outcome.when == "teardown" else ():
            terminalreporter.line(f"{outcome.head_line}: {text}")
