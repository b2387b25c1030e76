"""Tokens made straight in the database, as its owner makes the first one."""

from contextlib import closing

from toolcrib.v1 import admin_pb2 as pb
from toolcrib_server.store.database import Database
from toolcrib_server.store.migrate import bring_up_to_date
from toolcrib_server.store.tokens import create_token


def make_tokens(db, **roles):
    """The secrets, by name."""
    with closing(Database(str(db))) as database:
        bring_up_to_date(database)
        requests = [pb.CreateTokenRequest(name=n, role=f"ROLE_{roles[n].upper()}") for n in roles]
        return {request.name: create_token(database, request).secret for request in requests}
