import json
import os
import socket
import sys
from pathlib import Path

import pytest

from tests.integration.cli.running import forget_environment


@pytest.fixture(autouse=True)
def closed_port(monkeypatch, tmp_path):
    """A clean shell in an empty folder. Its service is a port that is ours and refuses calls."""
    forget_environment(monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLCRIB_EMBEDDING_MODEL", "none")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("TOOLCRIB_SERVER", address)
        yield address


@pytest.fixture
def served(service, closed_port, monkeypatch):
    """Commands reach a new service, and db.json holds a small server's tools."""
    monkeypatch.setenv("TOOLCRIB_SERVER", service.address)
    tools = [
        {"name": "list_tables", "description": "Lists the tables of a database"},
        {"name": "drop_table", "description": "Deletes a table and all its rows"},
    ]
    Path("db.json").write_text(json.dumps({"tools": tools}))
