"""Local `$ref`s in a schema."""

from typing import Any
from urllib.parse import unquote


def local_reference(schema: dict[str, Any]) -> str | None:
    reference = schema.get("$ref")
    return reference if isinstance(reference, str) and reference.startswith("#/") else None


def target_of(reference: str, root: Any) -> Any:
    """What a JSON pointer leads to, or None."""
    for escaped in unquote(reference).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list) and step.isdecimal() and len(step) < 9 and int(step) < len(root):
            root = root[int(step)]
        else:
            root = root.get(step) if isinstance(root, dict) else None
    return root
