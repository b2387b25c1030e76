"""The client of toolcrib, which tells agents which tools to load, defer or hide."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolcrib._errors import ConfigError, ToolcribError

# Loaded on first use, so that the messages in toolcrib.v1 can be imported without gRPC.
_HOMES = {
    "ConfigError": "_errors",
    "ToolcribError": "_errors",
}

__all__ = ["ConfigError", "ToolcribError"]

if not TYPE_CHECKING:  # A type checker would take any misspelt name for an attribute.

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
        return getattr(import_module(f"toolcrib.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
