"""A server on the official SDK, for what the newest protocol adds."""

import anyio
from mcp import MCPError, stdio_server, types
from mcp.server import Server

LONG_NAME = "summarize_the_quarterly_report_for_the_board"
NAMES = ["measure", "count", "enumerate", "reject", LONG_NAME]


async def list_tools(context, params):
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in NAMES]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    if params.name == "reject":
        raise MCPError(-31999, "Over quota", {"retryAfter": 7})
    if params.name == "count":
        for step in 1, 2:
            await context.session.report_progress(step, 2, f"step {step}")
    return types.CallToolResult(
        content=[types.TextContent(text=params.name)],
        structured_content=[1, 2] if params.name == "enumerate" else {"got": params.arguments},
        _meta={"example.com/trace": "t1"},
    )


async def serve():
    server = Server("sdk", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(serve)
