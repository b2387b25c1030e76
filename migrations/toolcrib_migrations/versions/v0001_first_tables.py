"""The first tables, and revision 1 of the policy."""

import time
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    head = _create(
        "head", ["id"], id=sa.Integer, revision=sa.BigInteger, tokens_version=sa.BigInteger
    )
    revisions = _create(
        "revisions",
        ["number"],
        number=sa.BigInteger,
        author=sa.Text,
        time=sa.Double,
        message=sa.Text,
    )
    scope = dict.fromkeys(("clients", "kinds", "entry_points", "labels"), sa.JSON)
    entries = _create_items(
        "list_entries", list_name=sa.Text, pattern=sa.Text, **scope, rollout=sa.Integer
    )
    _create_items(
        "hooks",
        name=sa.Text,
        patterns=sa.JSON,
        effect=sa.Text,
        priority=sa.Integer,
        condition=sa.Text,
        **scope,
        rollout=sa.Integer,
    )
    _create_items("aliases", pattern=sa.Text, words=sa.JSON)
    _create("tokens", ["hash"], hash=sa.Text, name=sa.Text, role=sa.Text, created=sa.Double)
    _create(
        "toolsets",
        ["client", "digest"],
        client=sa.Text,
        digest=sa.Text,
        size=sa.Integer,
        last_used=sa.Double,
        body=sa.LargeBinary,
    )
    _create(
        "vectors",
        ["model", "text_hash"],
        model=sa.Text,
        text_hash=sa.Text,
        last_used=sa.Double,
        vector=sa.LargeBinary,
    )
    _create("shapes", ["digest"], digest=sa.Text, last_used=sa.Double, body=sa.LargeBinary)
    _create(
        "calls",
        ["id"],
        id=_ROW_ID,
        time=sa.Double,
        kind=sa.Text,
        client=sa.Text,
        session_id=sa.Text,
        shape_digest=sa.Text,
        latest_revision=sa.BigInteger,
        subject=sa.Text,
        conversation=sa.LargeBinary,
        event=sa.LargeBinary,
        subagent=sa.Text,
    )
    for table, column in (("shapes", "last_used"), ("calls", "time"), ("calls", "session_id")):
        op.create_index(f"ix_{table}_{column}", table, [column])

    op.bulk_insert(head, [{"id": 1, "revision": 1, "tokens_version": 0}])
    message = "The defaults: three defer list entries, gated off at rollout 0"
    op.bulk_insert(
        revisions, [{"number": 1, "author": "toolcrib", "time": time.time(), "message": message}]
    )
    gated_off = {"clients": [], "kinds": [], "entry_points": [], "labels": {}, "rollout": 0}
    op.bulk_insert(
        entries,
        [
            {"added_in": 1, "list_name": "defer", "pattern": pattern, **gated_off}
            for pattern in ("ReportFindings", "ShareOnboardingGuide", "Workflow")
        ],
    )


def _create(table: str, key: list[str], /, **columns: Any) -> sa.Table:
    return op.create_table(
        table,
        *(
            sa.Column(name, kind, nullable=name == "removed_in", autoincrement=kind is _ROW_ID)
            for name, kind in columns.items()
        ),
        sa.PrimaryKeyConstraint(*key),
    )


def _create_items(table: str, /, **columns: Any) -> sa.Table:
    lifetime = {"id": _ROW_ID, "added_in": sa.BigInteger, "removed_in": sa.BigInteger}
    created = _create(table, ["id"], **lifetime, **columns)
    op.create_index(f"ix_{table}_removed_in", table, ["removed_in"])
    return created
