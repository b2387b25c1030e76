"""Protobuf messages as values: copied, and never changed."""

from typing import Any, TypeVar

from google.protobuf.message import Message

from toolcrib._errors import ConfigError

_M = TypeVar("_M", bound=Message)


def replaced(message: _M, /, **fields: Any) -> _M:
    """A copy with other values in these fields. None keeps a field as it is."""
    kept = {field.name: value for field, value in message.ListFields()}
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return type(message)(**kept | given)
    except (TypeError, ValueError):
        # Protobuf does not say which field it was.
        for name, value in given.items():
            try:
                type(message)(**{name: value})
            except (TypeError, ValueError):
                raise ConfigError(f"{name} cannot be {value!r}: see its type and range.") from None
        raise
