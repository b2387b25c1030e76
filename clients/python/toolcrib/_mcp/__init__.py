"""Connections to MCP servers. Importing this needs the `mcp` extra."""

from importlib.util import find_spec

from toolcrib._errors import ConfigError

if find_spec("mcp") is None:
    raise ConfigError(
        "Connecting to MCP servers needs the mcp extra. In toolcrib's folder: pip install '.[mcp]'"
    )
