"""An install with the extras, from a wheel or from git, does the whole job."""

import asyncio
import json
from pathlib import Path

import mcp
import pytest

from tests.support import tiny_mcp


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_serves_resolves_searches_and_proxies(installed, source):
    env = installed(source)
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"tiny": tiny_mcp.entry()}}))
    with env.serving("policy.db") as address:

        def toolcrib(line):
            return json.loads(
                env.run("toolcrib", "--server", address, "--json", *line.split()).stdout
            )

        toolcrib("hide mcp__tiny__die")
        reply = toolcrib("resolve --profile claude-code-2.1.304 --mcp-config mcp.json")
        found = toolcrib("search picture --mcp-config mcp.json")
        proxy = mcp.StdioServerParameters(
            command=str(env.bin / "toolcrib"),
            args=["mcp", "--mcp-config", "mcp.json", "--server", address],
        )
        proxied = asyncio.run(search_through(proxy, "picture"))

    states = {tool["name"]: tool["state"].removeprefix("TOOL_STATE_") for tool in reply["tools"]}
    assert (states["Read"], states["WebFetch"]) == ("LOADED", "DEFERRED")
    assert (states["mcp__tiny__draw"], states["mcp__tiny__die"]) == ("DEFERRED", "HIDDEN")
    assert found["matches"][0]["name"] == "mcp__tiny__draw"
    assert '"name":"mcp__tiny__draw"' in proxied
    assert "up to date" in env.run("toolcrib", "db", "current", "--db", "policy.db").stdout


async def search_through(proxy, query):
    async with mcp.Client(proxy) as host:
        return (await host.call_tool("ToolSearch", {"query": query})).content[0].text
