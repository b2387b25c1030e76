"""Ends waits on a PostgreSQL that has stopped answering.

A frozen server's kernel still acknowledges packets, so neither TCP's timeouts nor the server's
own ever fire, and libpq would wait for ever. Shutting the socket down wakes it with an error.
"""

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_TICK_SECONDS = 0.25


class Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[socket.socket, float] = {}
        self._closing = threading.Event()
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def watching(self, descriptor: int, seconds: float) -> Iterator[None]:
        # A duplicate, because the driver may close its own, and the number be used again.
        with socket.socket(fileno=os.dup(descriptor)) as watched:
            with self._lock:
                self._deadlines[watched] = time.monotonic() + seconds
            try:
                yield
            finally:
                with self._lock:
                    del self._deadlines[watched]

    def cut_off(self, due_by: float = float("inf")) -> None:
        with self._lock:
            for watched, deadline in self._deadlines.items():
                if deadline <= due_by:
                    with suppress(OSError):
                        watched.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._closing.set()
        self.cut_off()

    def _watch(self) -> None:
        while not self._closing.wait(_TICK_SECONDS):
            self.cut_off(time.monotonic())
