"""Protobuf messages as values: copied, and never changed."""

from typing import Any, TypeVar

from google.protobuf.message import Message

_M = TypeVar("_M", bound=Message)


def replaced(message: _M, /, **fields: Any) -> _M:
    """A copy with other values in these fields. None keeps a field as it is."""
    kept = {field.name: value for field, value in message.ListFields()}
    given = {name: value for name, value in fields.items() if value is not None}
    return type(message)(**kept | given)
