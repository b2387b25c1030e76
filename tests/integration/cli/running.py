"""Runs the real command line in this process, which spares each test Python's start-up."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from toolcrib_cli.main import main

EXECUTABLE = str(Path(sys.executable).parent / "toolcrib")


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        """The lines of stdout, without their padding."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


def run(*argv, code=0, merge=False):
    """With `merge`, stderr goes to stdout, as on a terminal."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(out if merge else err):
        try:
            found = main([str(word) for word in argv])
        except SystemExit as stop:
            found = stop.code
    result = Result(found, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert "a bug in toolcrib" not in result.err, result.err
    assert result.code == code, result
    return result


def refusal(*argv, code=1):
    """The one line that a command fails with."""
    result = run(*argv, code=code)
    assert result.out == ""
    (line,) = result.err.splitlines()
    assert line.startswith("error: ")
    return line


def forget_environment(monkeypatch):
    for name in list(os.environ):
        is_setting = name.startswith(("TOOLCRIB_", "CLAUDE_CODE_DISABLE_", "ENABLE_TOOL_SEARCH"))
        if (is_setting and name != "TOOLCRIB_DATA") or name in ("COLUMNS", "FORCE_COLOR"):
            monkeypatch.delenv(name)
