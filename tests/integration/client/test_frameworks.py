"""The adapters, each inside its real framework, with a scripted model."""

import asyncio
from functools import partial

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelResponse,
    TextPart,
    ToolCallPart,
)
from pydantic_ai.messages import ModelMessagesTypeAdapter, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

import toolcrib
from tests.support.agent import search, set_hook
from toolcrib.langchain import ToolcribMiddleware
from toolcrib.pydantic_ai import toolcrib_toolset


def clock() -> str:
    """Tells the time."""
    return "Noon."


def weather(city: str) -> str:
    """Gives the weather forecast."""
    return f"Rain in {city}."


def mcp__shop__refund(order: int) -> str:
    """Pays a customer back."""
    return "Refunded."


FUNCTIONS = [clock, weather, mcp__shop__refund]
WEATHER = ("weather", {"city": "Oslo"})
REFUND = ("mcp__shop__refund", {"order": 7})
OPTIONS = {"load": ["clock"], "settings": {"permissions": {"allow": ["weather"]}}}


class Script:
    """A model's turns, and the tools and system prompt that it saw at each."""

    def __init__(self):
        self.turns, self.tools, self.prompts = [], [], []

    def take(self, tools, prompt):
        self.tools.append(sorted(tools))
        self.prompts.append(prompt)
        turn = self.turns.pop(0) if self.turns else []
        return turn() if callable(turn) else turn


class PydanticAi:
    def __init__(self, address, script):
        self.address, self.script, self.histories = address, script, {}

    def build(self, **options):
        def respond(messages, info):
            calls = self.script.take([t.name for t in info.function_tools], info.instructions)
            return ModelResponse([ToolCallPart(*call) for call in calls] or [TextPart("Done.")])

        tools = FunctionToolset(FUNCTIONS, instructions="Use tools.")
        toolset = toolcrib_toolset(tools, toolcrib.AsyncClient(self.address), **OPTIONS | options)
        self.agent = Agent(FunctionModel(respond), toolsets=[toolset], instructions="Help.")

    def chat(self, conversation):
        history = ModelMessagesTypeAdapter.validate_json(self.histories.get(conversation, "[]"))
        result = asyncio.run(self.agent.run("Go on.", message_history=history))
        self.histories[conversation] = result.all_messages_json()
        parts = [part for message in result.all_messages() for part in message.parts]
        return [part.content for part in parts if isinstance(part, ToolReturnPart)]


class ScriptedChatModel(BaseChatModel):
    script: Script
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self.bind(names=[convert_to_openai_tool(each)["function"]["name"] for each in tools])

    def _generate(self, messages, stop=None, run_manager=None, names=()):
        calls = [
            {"name": name, "args": arguments, "id": f"call_{len(messages)}_{number}"}
            for number, (name, arguments) in enumerate(self.script.take(names, messages[0].text))
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


class LangChain:
    def __init__(self, address, script):
        self.address, self.script, self.saver = address, script, InMemorySaver()

    def build(self, **options):
        self.agent = create_agent(
            ScriptedChatModel(script=self.script),
            [tool(function) for function in FUNCTIONS],
            system_prompt="Help. Use tools.",
            middleware=[ToolcribMiddleware(toolcrib.Client(self.address), **OPTIONS | options)],
            checkpointer=self.saver,
        )

    def invoke(self, *arguments):
        return self.agent.invoke(*arguments)

    def chat(self, conversation):
        state = self.invoke({"messages": ["Go on."]}, {"configurable": {"thread_id": conversation}})
        return [message.text for message in state["messages"] if isinstance(message, ToolMessage)]


class AsyncLangChain(LangChain):
    def invoke(self, *arguments):
        return asyncio.run(self.agent.ainvoke(*arguments))


@pytest.fixture
def script():
    return Script()


@pytest.fixture(params=[PydanticAi, LangChain, AsyncLangChain])
def framework(request, service, script):
    framework = request.param(service.address, script)
    framework.build()
    return framework


def test_a_tool_appears_once_it_is_found(framework, script):
    script.turns = [[search("forecast"), search("")], [WEATHER]]
    found, wrong, called = framework.chat("a")
    assert "weather" in found and "query" in wrong and called == "Rain in Oslo."
    assert script.tools[:2] == [["ToolSearch", "clock"], ["ToolSearch", "clock", "weather"]]
    assert all(text in script.prompts[0] for text in ("Help.", "Use tools.", "mcp__shop__refund"))


def test_fetched_tools_belong_to_a_conversation_and_outlive_the_process(framework, script):
    script.turns = [[search("weather")]]
    framework.chat("a")
    framework.chat("b")
    framework.build()
    framework.chat("a")
    assert ["weather" in tools for tools in script.tools] == [False, True, False, True]


def test_a_call_needs_approval(framework, script):
    script.turns = [[search("refund")], [REFUND]]
    assert "on_ask" in framework.chat("a")[-1]
    framework.build(on_ask=lambda call: call.arguments == {"order": 7})
    script.turns = [[REFUND]]
    assert framework.chat("a")[-1] == "Refunded."


def test_a_hide_holds_even_after_the_model_saw_the_tool(framework, script, admin):
    framework.build(on_ask=lambda call: True)
    script.turns = [[search("refund")], lambda: set_hook(admin, "hide", "mcp__shop") or [REFUND]]
    assert framework.chat("a")[-1].startswith("Refused")
    assert "mcp__shop__refund" not in [*script.tools[-1], *script.prompts[-1].split()]


def test_a_hide_holds_for_a_call_that_waited_for_approval(framework, script, admin):
    framework.build(on_ask=lambda call: set_hook(admin, "hide", "mcp__shop") or True)
    script.turns = [[search("refund")], [REFUND]]
    assert framework.chat("a")[-1].startswith("Refused")


def test_options_that_are_the_frameworks_are_refused(framework):
    with pytest.raises(toolcrib.ConfigError, match="mcp"):
        framework.build(mcp=".mcp.json")


def test_pydantic_ais_own_approval_flow(service, script):
    def on_ask(call):
        raise ApprovalRequired

    framework = PydanticAi(service.address, script)
    framework.build(on_ask=on_ask)
    script.turns = [[search("refund")], [REFUND]]
    run = partial(framework.agent.run, output_type=[str, DeferredToolRequests])
    paused = asyncio.run(run("Go on."))
    [call] = paused.output.approvals
    approval = DeferredToolResults(approvals={call.tool_call_id: True})
    done = asyncio.run(run(message_history=paused.all_messages(), deferred_tool_results=approval))
    assert b"Refunded." in done.new_messages_json()


@pytest.mark.parametrize("kind", [LangChain, AsyncLangChain])
@pytest.mark.parametrize("name", ["mcp__shop__refund", "mcp__shop__refund_" + "x" * 60])
def test_langgraphs_own_approval_flow_across_a_restart(kind, name, service, script, monkeypatch):
    monkeypatch.setattr(mcp__shop__refund, "__name__", name)  # The service shortens a long one.
    framework, thread = kind(service.address, script), {"configurable": {"thread_id": "a"}}
    framework.build(on_ask=lambda call: interrupt(call.name))
    script.turns = [[search("refund")], [(name, {"order": 7})]]
    [pause] = framework.invoke({"messages": ["Go on."]}, thread)["__interrupt__"]
    assert pause.value.startswith("mcp__shop__refund")
    framework.build(on_ask=lambda call: interrupt(call.name))
    assert framework.invoke(Command(resume=True), thread)["messages"][-2].text == "Refunded."
