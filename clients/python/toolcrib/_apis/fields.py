"""Replies and histories hold an SDK's objects, their JSON form, or both."""

from collections.abc import Mapping
from typing import Any

from toolcrib._errors import ConfigError


def field(item: Any, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def parts(reply: Any, name: str, api: str) -> list[Any]:
    """The list that every reply of this API has."""
    found = field(reply, name)
    if not isinstance(found, list):
        raise ConfigError(
            f"This session's api is {api!r}, but the {type(reply).__name__} given to run() has no "
            f"list named {name}. Pass the model's whole reply."
        )
    return found
