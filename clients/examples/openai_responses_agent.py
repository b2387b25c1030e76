"""An agent on OpenAI's Responses API, which carries on behind a gateway that rejects deferral.

Needs `toolcrib serve`, OPENAI_API_KEY and `pip install openai mcp-server-time`.
"""

from typing import Any

import openai
from openai.types.responses import Response

import toolcrib

MODEL = "gpt-5.5"
SYSTEM = "You help people plan calls across time zones."
MCP = {"mcpServers": {"time": {"command": "mcp-server-time"}}}
SETTINGS = {"permissions": {"allow": ["mcp__time"]}}


def main() -> None:
    history: list[Any] = [{"role": "user", "content": "What time is it in Tokyo?"}]
    with (
        openai.OpenAI() as llm,
        toolcrib.Client() as crib,
        crib.session(api="openai-responses", mcp=MCP, settings=SETTINGS) as session,
    ):

        def request(turn: toolcrib.Turn) -> Response:
            return llm.responses.create(
                model=MODEL, instructions=SYSTEM + turn.listing, tools=turn.tools, input=history
            )

        session.wait_for_mcp_servers()
        while True:
            reply = session.send(request, history)
            history.extend(reply.output)
            if not (results := session.run(reply)):
                break
            history.extend(results)
    print(reply.output_text)


if __name__ == "__main__":
    main()
