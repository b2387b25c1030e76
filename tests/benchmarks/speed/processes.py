"""Servers as child processes, and what the system says that they use."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.benchmarks.speed.outcomes import Failed

# The shell's own settings must not reach the commands, and bytecode is cached as it is for users.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith("TOOLCRIB_") and name != "PYTHONDONTWRITEBYTECODE"
}
_PATIENCE_SECONDS = 120
_IDLE_WINDOW_SECONDS = 0.4
_IDLE_SHARE = 0.06


@dataclass(frozen=True)
class Process:
    popen: subprocess.Popen
    log: Path

    def cpu_seconds(self):
        """User and system time, of every thread and every worker."""
        return sum(sum(member.cpu_times()[:2]) for member in self._family())

    def resident_bytes(self):
        return sum(member.memory_info().rss for member in self._family())

    def wait_for(self, what, look):
        """What `look` returns, once that is anything."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (found := look()):
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise Failed(f"{self.popen.args[0]} did not {what}.")
            time.sleep(0.05)
        return found

    def line_with(self, text):
        def look():
            *whole_lines, _ = self.log.read_text().split("\n")
            return next((line for line in whole_lines if text in line), None)

        return self.wait_for(f"log {text}", look)

    def settle(self):
        """Waits for the work behind the replies, such as writing the log."""

        def is_idle():
            before = self.cpu_seconds()
            time.sleep(_IDLE_WINDOW_SECONDS)
            return self.cpu_seconds() - before < _IDLE_SHARE * _IDLE_WINDOW_SECONDS

        self.wait_for("become idle", is_idle)

    def _family(self):
        parent = psutil.Process(self.popen.pid)
        return [parent, *parent.children(recursive=True)]


@contextmanager
def started(*command):
    """Stops the process on leaving. An error on the way gets the end of its log as well."""
    with tempfile.NamedTemporaryFile() as log:
        popen = subprocess.Popen(command, stdout=log, stderr=log, env=ENVIRONMENT)
        process = Process(popen, Path(log.name))
        try:
            yield process
        except Exception:
            print(*process.log.read_text().splitlines()[-5:], sep="\n", file=sys.stderr)
            raise
        finally:
            popen.terminate()
            try:
                popen.wait(30)
            finally:
                popen.kill()
