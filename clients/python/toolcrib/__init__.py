"""The client of toolcrib, which tells agents which tools to load, defer or hide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolcrib._calls import ToolCall
    from toolcrib._client import AsyncClient, Client
    from toolcrib._errors import ConfigError, ToolcribError
    from toolcrib._session import AsyncSession, Session
    from toolcrib._tool import Tool
    from toolcrib._turns import Turn

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "Client",
    "ConfigError",
    "Session",
    "Tool",
    "ToolCall",
    "ToolcribError",
    "Turn",
]

# Loaded on first use, so that the messages in toolcrib.v1 can be imported without gRPC.
_HOMES = {
    "AsyncClient": "_client",
    "AsyncSession": "_session",
    "Client": "_client",
    "ConfigError": "_errors",
    "Session": "_session",
    "Tool": "_tool",
    "ToolCall": "_calls",
    "ToolcribError": "_errors",
    "Turn": "_turns",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for an attribute.

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
        return getattr(import_module(f"toolcrib.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
