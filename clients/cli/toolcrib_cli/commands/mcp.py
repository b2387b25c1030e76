"""`mcp`: a proxy for MCP hosts that cannot be changed."""

import asyncio
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolcrib._channel import Endpoint
from toolcrib._files.mcp_config import read_mcp_config
from toolcrib._files.settings import read_settings
from toolcrib.v1 import tools_pb2 as pb
from toolcrib_cli import arguments, local
from toolcrib_cli.arguments import Args, Parser
from toolcrib_cli.failure import Failure, WrongUsage
from toolcrib_cli.terminal import note

# The files of the proxies above this process. Servers inherit it, through any wrapper.
_ANCESTORS = "_TOOLCRIB_PROXIED_FILES"


def define_mcp(parser: Parser) -> None:
    parser.examples = (
        "toolcrib mcp --mcp-config servers.json   # as a stdio server in the host's own file"
    )
    parser.add_argument(
        "--mcp-config",
        metavar="FILE",
        type=arguments.file,
        required=True,
        help="an .mcp.json with the servers to stand in front of",
    )
    add = parser.add_argument_group("the session").add_argument
    add("--settings", metavar="FILE", type=arguments.file, help="a settings.json: what is allowed")
    add("--session-id", metavar="ID", help="picks the rollout bucket [a new one]")
    add("--client", metavar="X", help="the host's name, for scopes and the log")
    add("--kind", metavar="X", help="such as bg")
    add("--entry-point", metavar="X", default="mcp", help="[mcp]")
    add("--label", metavar="K=V", type=arguments.label, action="append", help="repeatable")
    parser.set_defaults(run=_run)


def _run(args: Args) -> None:
    configs = read_mcp_config(args.mcp_config)
    _claim(args.mcp_config)
    session = pb.Session(
        id=args.session_id or uuid.uuid4().hex,
        client=args.client,
        kind=args.kind,
        entry_point=args.entry_point,
        labels=arguments.labels(args.label or []),
        settings=read_settings(args.settings),
    )
    from toolcrib_cli.proxy.stdio import serve

    with _endpoint(args) as endpoint:
        if sys.stdin.isatty():
            note("Waiting for an MCP host on stdin. This command is for a host to start.")
        asyncio.run(serve(endpoint, session, configs))


@contextmanager
def _endpoint(args: Args) -> Iterator[Endpoint]:
    if args.server and args.db:
        raise WrongUsage("--server and --db each name a service; give one of them")
    server = args.server or os.environ.get("TOOLCRIB_SERVER")
    if db := args.db if server else local.database(args):
        with local.private_address(db, arguments.embedding_model()) as address:
            yield Endpoint(address)
    else:
        yield Endpoint.of(server, args.token)


def _claim(config: Path) -> None:
    """A file that lists its own proxy would start proxies without end."""
    ancestors, path = os.environ.get(_ANCESTORS, "").splitlines(), str(config.resolve())
    if path in ancestors:
        raise Failure(f"{config} lists its own proxy; keep that entry in the host's file only")
    os.environ[_ANCESTORS] = "\n".join([*ancestors, path])
