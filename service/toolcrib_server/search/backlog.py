"""The toolsets that wait to be embedded."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from operator import attrgetter

from toolcrib_server.catalog.tools import Toolset


@dataclass
class _Entry:
    toolset: Toolset
    size: int
    session_tools: int


class Backlog:
    """The smallest session goes first, so that it does not wait minutes behind a huge one."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._entries: dict[Hashable, _Entry] = {}
        self._changed = threading.Condition()
        self._closed = False

    def offer(self, toolset: Toolset, session_tools: int) -> None:
        """Does nothing when it is full: the next search that needs the toolset offers it again."""
        with self._changed:
            if entry := self._entries.get(toolset.key):
                entry.session_tools = min(entry.session_tools, session_tools)
            elif self._room > 0:
                entry = self._entries[toolset.key] = _Entry(toolset, toolset.size, session_tools)
                self._room -= entry.size
                self._changed.notify()

    def first(self) -> Toolset | None:
        """Waits for a toolset, which stays until it is removed. None once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._entries or self._closed)
            if self._closed:
                return None
            return min(self._entries.values(), key=attrgetter("session_tools")).toolset

    def remove(self, toolset: Toolset) -> None:
        with self._changed:
            self._room += self._entries.pop(toolset.key).size

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
