"""This process's copy of the policy and the tokens, which keeps SQL off the request path."""

import threading
import time
from collections.abc import Mapping

import sqlalchemy as sa

from toolcrib.v1 import admin_pb2 as admin
from toolcrib_server.catalog.cache import Cache
from toolcrib_server.catalog.limits import MIB
from toolcrib_server.policy.items import Policy, PolicyView
from toolcrib_server.store import tables
from toolcrib_server.store.database import Database
from toolcrib_server.store.policies import check_revision, load_policy
from toolcrib_server.store.tokens import load_tokens


class Mirror:
    def __init__(self, database: Database) -> None:
        """Loads the policy, so that a process never serves without one."""
        self._database = database
        self._lock = threading.Lock()
        self._revisions: Cache[int, Policy] = Cache(32 * MIB)
        self._tokens_version: int | None = None
        self._refreshed_at = time.monotonic()
        self.tokens: Mapping[str, admin.Token] = {}
        self._adopt(Policy(0, {}))
        self.refresh()

    @property
    def latest(self) -> Policy:
        return self._unpinned.latest

    @property
    def staleness(self) -> float:
        """For how many seconds the copy may have been out of date. 0 while SQL answers."""
        return 0.0 if self._database.is_reachable else time.monotonic() - self._refreshed_at

    def poll(self) -> None:
        """The regular look, which also finds out whether the database is there."""
        with self._database.probe() as connection:
            self._catch_up(connection)

    def refresh(self) -> None:
        with self._database.read() as connection:
            self._catch_up(connection)

    def advance(self, policy: Policy) -> None:
        """Takes a revision that this process has just saved."""
        with self._lock:
            if policy.revision > self.latest.revision:
                self._adopt(policy)

    def view(self, pinned_revision: int) -> PolicyView:
        if not pinned_revision:
            return self._unpinned
        return PolicyView(self.at(pinned_revision), self.latest)

    def at(self, revision: int) -> Policy:
        if revision > self.latest.revision:
            self.refresh()  # another replica may have made it a moment ago
        latest = self.latest
        check_revision(revision, latest.revision)
        if policy := latest if revision == latest.revision else self._revisions.get(revision):
            return policy
        with self._database.read() as connection:
            return self._keep(load_policy(connection, revision, latest=latest.revision))

    def _catch_up(self, connection: sa.Connection) -> None:
        with self._lock:
            head = connection.execute(tables.head.select()).one()
            if head.revision < self.latest.revision:
                self._revisions.clear()  # a backup was restored, so numbers will be used again
            if head.revision != self.latest.revision:
                self._adopt(load_policy(connection, head.revision, latest=head.revision))
            if head.tokens_version != self._tokens_version:
                self.tokens = load_tokens(connection)
                self._tokens_version = head.tokens_version
            self._refreshed_at = time.monotonic()

    def _adopt(self, policy: Policy) -> None:
        self._unpinned = PolicyView(policy, self._keep(policy))

    def _keep(self, policy: Policy) -> Policy:
        size = sum(700 + 100 * len(item.patterns) for item in policy.items.values())
        return self._revisions.put(policy.revision, policy, size)
