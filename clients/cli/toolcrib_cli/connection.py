"""The service that a command talks to: a running one, or with --db a private one."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import grpc

from toolcrib._channel import Endpoint
from toolcrib._errors import from_rpc_error
from toolcrib.v1.admin_pb2_grpc import AdminServiceStub
from toolcrib.v1.tools_pb2_grpc import ToolServiceStub
from toolcrib_cli import local
from toolcrib_cli.arguments import Args
from toolcrib_cli.failure import WrongUsage

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Service:
    tools: ToolServiceStub
    admin: AdminServiceStub


def is_named(args: Args) -> bool:
    """Whether a flag or a variable says which service is meant."""
    return bool(args.server or os.environ.get("TOOLCRIB_SERVER") or local.database(args))


def connect(args: Args, *, embedding_model: str = "none") -> AbstractContextManager[Service]:
    return dial(locate(args, embedding_model))


def locate(args: Args, embedding_model: str) -> AbstractContextManager[Endpoint]:
    """A flag wins over a variable, and TOOLCRIB_SERVER over TOOLCRIB_DB."""
    if args.server and args.db:
        raise WrongUsage("--server and --db each name a service; give one of them")
    server = args.server or os.environ.get("TOOLCRIB_SERVER")
    if db := args.db if server else local.database(args):
        return private_endpoint(db, embedding_model)
    return nullcontext(Endpoint.of(server, args.token))


@contextmanager
def private_endpoint(db: str | None, embedding_model: str) -> Iterator[Endpoint]:
    """With no `db`, on a temporary database."""
    with local.private_address(db, embedding_model) as address:
        yield Endpoint(address)


@contextmanager
def dial(located: AbstractContextManager[Endpoint]) -> Iterator[Service]:
    with located as endpoint, endpoint.channel(_TIMEOUT_SECONDS) as plain:
        channel = grpc.intercept_channel(plain, _Calls(endpoint))
        yield Service(ToolServiceStub(channel), AdminServiceStub(channel))


@dataclass(frozen=True)
class _Calls(grpc.UnaryUnaryClientInterceptor):
    """Sends the token with each call, and raises a failure as a ToolcribError."""

    endpoint: Endpoint

    def intercept_unary_unary(self, continuation: Any, details: Any, request: Any) -> Any:
        outcome = continuation(details._replace(metadata=self.endpoint.metadata), request)
        if isinstance(error := outcome.exception(), grpc.RpcError):
            raise from_rpc_error(error, self.endpoint.server)
        return outcome
