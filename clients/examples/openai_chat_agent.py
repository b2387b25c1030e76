"""An agent on OpenAI's Chat Completions API, or on any endpoint like it, with Python tools alone.

Needs `toolcrib serve`, OPENAI_API_KEY and `pip install openai`.
"""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import openai

import toolcrib

MODEL = "gpt-5.5"
SYSTEM = "You help people plan calls across time zones."


def current_time(timezone: str) -> datetime:
    """Tells the current time in an IANA time zone, such as Europe/Lisbon."""
    return datetime.now(ZoneInfo(timezone))


def main() -> None:
    history: list[Any] = [{"role": "user", "content": "What time is it in Tokyo?"}]
    tools = [toolcrib.Tool(current_time, read_only=True, should_defer=True)]
    with openai.OpenAI() as llm, toolcrib.Client() as crib:
        session = crib.session(api="openai-chat", tools=tools)
        while True:
            turn = session.resolve()
            reply = llm.chat.completions.create(
                model=MODEL,
                tools=turn.tools,
                messages=[{"role": "system", "content": SYSTEM + turn.listing}, *history],
            )
            history.append(reply.choices[0].message)
            if not (results := session.run(reply)):
                break
            history.extend(results)
    print(reply.choices[0].message.content)


if __name__ == "__main__":
    main()
