"""YAML and JSON values read into a shape, with errors that name the item and the field."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from google.protobuf import json_format
from google.protobuf.message import Message
from pydantic import BaseModel, ConfigDict, ValidationError

from toolcrib_cli.failure import Failure

_Message = TypeVar("_Message", bound=Message)
_Shape = TypeVar("_Shape", bound=BaseModel)

_EXPECTED = {
    "list_type": "must be a list, such as [a, b], or [] for none",
    "dict_type": "must be a mapping, such as {key: value}",
    "model_type": "must be a mapping, such as {key: value}",
    "int_type": "must be a whole number, with no quotes",
    "extra_forbidden": "is an unknown key",
    "invalid_key": "is an unknown key",
    "missing": "is missing",
    "too_short": "is empty",
}
_FIXES = {"alias": "put a pattern that starts with * in quotes", r"'\t'": "indent with spaces"}


class Strict(BaseModel):
    """A file that says what it does not mean is refused, never guessed at."""

    model_config = ConfigDict(strict=True, extra="forbid")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """PyYAML would keep the last of two equal keys, and lose the first unseen."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 reads 010 as eight and 1:30 as ninety."""
        return int(node.value) if re.fullmatch("[-+]?[0-9]+", node.value) else str(node.value)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def read_yaml(path: Path) -> Any:
    try:
        value = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        problem += "".join(f"; {fix}" for sign, fix in _FIXES.items() if sign in problem)
        raise Failure(f"{path}: {line}not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise Failure(f"{path} is not UTF-8 text, or holds a control character") from None
    except (RecursionError, ValueError, KeyError):
        raise Failure(
            f"{path} is nested too deeply, or has a value that YAML cannot read"
        ) from None
    if value is None:
        raise Failure(f"{path} is empty")
    return value


def parse_shape(value: Any, shape: type[_Shape], where: str) -> _Shape:
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the first is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    problem = _EXPECTED.get(first["type"], first["msg"].replace("Input should", "must"))
    if first["type"] == "string_type":
        scalar = isinstance(first["input"], bool | int | float)
        problem = "must be text; put it in quotes" if scalar else "must be text"
    raise Failure(f"{where}: {_place(value, first['loc'])} {problem}")


def parse_message(value: Any, message: _Message, where: str) -> _Message:
    """From protobuf's JSON form."""
    if not isinstance(value, dict):
        raise Failure(f"{where}: must be a {message.DESCRIPTOR.name}, as a mapping of its fields")
    try:
        return json_format.ParseDict(value, message)
    except (json_format.ParseError, RecursionError, UnicodeError) as error:
        raise Failure(f"{where}: {error}") from None


def _place(value: Any, path: Sequence[int | str]) -> str:
    """Such as `hooks[2] (quiet): scope.rollout`, as the service names items."""
    place = ""
    for step in path:
        if isinstance(value, list) and isinstance(step, int):
            value = value[step]
            name = isinstance(value, dict) and (value.get("name") or value.get("pattern"))
            place += f"[{step}] ({name}): " if isinstance(name, str) else f"[{step}]"
        else:
            value = value.get(step) if isinstance(value, dict) else None
            place += f"{'.' if place and not place.endswith(' ') else ''}{step}"
    return place.removesuffix(": ") or "it"
