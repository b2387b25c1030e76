"""Other libraries' tool search, run in an environment of their own.

`run_peer` starts this file as a script in that environment, so it imports nothing of the project's.
"""

import asyncio
import json
import logging
import subprocess
import sys
import time
from pathlib import Path

_ENVIRONMENT = Path(__file__).parents[2] / ".build/peers"
_REQUIREMENTS = ["fastmcp==4.2.10", "pydantic-ai-slim==2.82.0", "ratel-ai==0.12.0"]
_RESULTS = 5


def run_peer(peer, servers, queries):
    """For each query, the names that one of PEERS finds, and the seconds that took."""
    done = subprocess.run(
        [peers_python(), __file__],
        input=json.dumps({"peer": peer, "servers": servers, "queries": queries}).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def peers_python():
    python, installed = _ENVIRONMENT / "bin/python", _ENVIRONMENT / "installed.txt"
    if not installed.exists() or installed.read_text().split() != _REQUIREMENTS:
        print(f"Installing the peers in {_ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_REQUIREMENTS], check=True)
        installed.write_text("\n".join(_REQUIREMENTS))
    return python


async def _pydantic_ai(tools):
    from pydantic_ai.capabilities import keywords_search
    from pydantic_ai.tools import ToolDefinition

    definitions = [
        ToolDefinition(name=name, description=description, parameters_json_schema=schema)
        for name, description, schema in tools
    ]

    async def search(query):
        return keywords_search(None, [query], definitions)[:_RESULTS]

    return search


async def _fastmcp(tools):
    from fastmcp.server.transforms.search import BM25SearchTransform
    from fastmcp.tools import Tool

    transform = BM25SearchTransform(max_results=_RESULTS)
    catalog = [
        Tool(name=name, description=description, parameters=schema)
        for name, description, schema in tools
    ]

    async def search(query):
        # What its search tool calls, without the cost of MCP around it.
        return [tool.name for tool in await transform._search(catalog, query)]

    return search


async def _ratel(tools):
    from ratel_ai import Tool, ToolRegistry

    registry = ToolRegistry()
    await registry.register(Tool(name, name, text, schema) for name, text, schema in tools)

    async def search(query):
        return [hit.tool_id for hit in registry.search(query, _RESULTS)]

    return search


PEERS = {"Pydantic AI": _pydantic_ai, "FastMCP": _fastmcp, "Ratel": _ratel}


async def _answer(peer, servers, queries):
    tools = [
        (f"mcp__{server['name']}__{t['name']}", t.get("description") or "", t["inputSchema"])
        for server in servers
        for t in server["tools"]
    ]
    search = await PEERS[peer](tools)
    await search("build the index")
    results, seconds = [], []
    for query in queries:
        start = time.perf_counter()
        results.append(await search(query))
        seconds.append(time.perf_counter() - start)
    return results, seconds


if __name__ == "__main__":
    # FastMCP warns of each name that it finds unusual.
    logging.disable(logging.WARNING)
    json.dump(asyncio.run(_answer(**json.load(sys.stdin))), sys.stdout)
