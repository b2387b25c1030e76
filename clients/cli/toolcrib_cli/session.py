"""The flags that describe a session, and the Session that they add up to."""

import asyncio
from pathlib import Path

from toolcrib._files.document import read_json
from toolcrib._files.mcp_config import read_mcp_config
from toolcrib._files.settings import read_settings
from toolcrib.v1 import tools_pb2 as pb
from toolcrib_cli import arguments
from toolcrib_cli.arguments import Args, Parser
from toolcrib_cli.files.documents import parse_message
from toolcrib_cli.files.saved_tools import read_toolsets
from toolcrib_cli.terminal import note, progress, warn
from toolcrib_cli.wording import count

_PROFILE = "claude-code-2.1.304"
_APIS = {
    "anthropic": pb.API_ANTHROPIC,
    "openai-responses": pb.API_OPENAI_RESPONSES,
    "openai-chat": pb.API_OPENAI_CHAT,
}


def add_session_flags(parser: Parser) -> None:
    file = arguments.file
    add = parser.add_argument_group(
        "the session's tools (the profile, if none is given)"
    ).add_argument
    add("--mcp-config", metavar="FILE", type=file, help="an .mcp.json; its servers are started")
    add(
        "--tools",
        metavar="FILE",
        type=file,
        action="append",
        default=[],
        help="a saved tools/list result, or a catalog; repeatable",
    )
    add("--profile", metavar="NAME", type=arguments.nonblank, help=f"built-in tools: {_PROFILE}")
    add = parser.add_argument_group("the session").add_argument
    add("--session", metavar="FILE", type=file, help="a Session as JSON; other flags add to it")
    add("--settings", metavar="FILE", type=file, help="a settings.json: its permissions and env")
    add("--session-id", metavar="ID", help="picks the rollout bucket, and names it in the log")
    add("--client", metavar="X", help="the calling application")
    add("--kind", metavar="X", help="such as bg")
    add("--entry-point", metavar="X", help="such as cli, sdk or remote_trigger")
    add(
        "--label",
        metavar="K=V",
        type=arguments.label,
        action="append",
        default=[],
        help="repeatable",
    )
    add("--api", choices=list(_APIS), help="the model API, for the payloads that --json shows")


def is_described(args: Args) -> bool:
    """Whether the flags say more than which session is meant, by its id and client."""
    tools = args.mcp_config, args.tools, args.profile, args.session
    return any([*tools, args.settings, args.kind, args.entry_point, args.label, args.api])


def build_session(args: Args) -> pb.Session:
    session = pb.Session(settings=read_settings(args.settings))
    if args.session:
        session.MergeFrom(parse_message(read_json(args.session), pb.Session(), str(args.session)))
    session.MergeFrom(
        pb.Session(
            id=args.session_id,
            client=args.client,
            kind=args.kind,
            entry_point=args.entry_point,
            labels=arguments.labels(args.label),
            model=pb.Model(api=_APIS.get(args.api, pb.API_UNSPECIFIED)),
        )
    )
    if args.profile:
        session.toolsets.add(profile=args.profile)
    for path in args.tools:
        session.toolsets.extend(read_toolsets(path))
    if args.mcp_config:
        session.toolsets.extend(asyncio.run(_list_servers(args.mcp_config)))
    if not (session.toolsets or args.tools or args.mcp_config):
        note(f"No tools were given, so these are the profile {_PROFILE}'s.")
        session.toolsets.add(profile=_PROFILE)
    for toolset in session.toolsets:
        if toolset.status == pb.SERVER_STATUS_FAILED:
            warn(
                f"the MCP server {toolset.mcp_server} failed: {toolset.error or toolset.error_code}"
            )
    return session


async def _list_servers(path: Path) -> list[pb.Toolset]:
    configs = read_mcp_config(path)
    from toolcrib._mcp.servers import McpServers

    settled = set()
    with progress(f"Connecting to {count(len(configs), 'MCP server')}", len(configs)) as report:

        def on_change(toolset: pb.Toolset) -> None:
            settled.add(toolset.mcp_server)
            report(len(settled))

        async with McpServers(configs, on_change=on_change) as servers:
            await servers.wait()
            return servers.toolsets()
