"""Policy items, and changes to them, in words."""

from collections.abc import Iterable, Mapping

from toolcrib.v1.admin_pb2 import Change, Effect, Hook, PolicyItem, Scope
from toolcrib_cli.terminal import say

_USUAL_PRIORITY = 100


def priority_of(hook: Hook) -> int:
    return hook.priority if hook.HasField("priority") else _USUAL_PRIORITY


def effect_name(hook: Hook) -> str:
    return Effect.Name(hook.effect).removeprefix("EFFECT_").lower()


def describe_labels(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(labels.items()))


def describe_scope(scope: Scope) -> str:
    """Empty for every session."""
    fields = {"client": scope.clients, "kind": scope.kinds, "entry point": scope.entry_points}
    parts = [f"{name} {' or '.join(values)}" for name, values in fields.items() if values]
    if scope.labels:
        parts.append(describe_labels(scope.labels))
    if scope.HasField("rollout"):
        parts.append(f"rollout {scope.rollout}%")
    return ", ".join(parts)


def describe_hook(hook: Hook) -> str:
    """What it applies to."""
    return ", ".join(hook.patterns) + _for(hook.scope) + (hook.when and f" when {hook.when}")


def print_changes(changes: Iterable[Change]) -> None:
    for change in changes:
        if change.HasField("before"):
            say(_describe(change.before), "red", lead="- ")
        if change.HasField("after"):
            say(_describe(change.after), "green", lead="+ ")


def _describe(item: PolicyItem) -> str:
    match item.WhichOneof("kind"):
        case "hook":
            hook = item.hook
            priority = (
                "" if priority_of(hook) == _USUAL_PRIORITY else f" (priority {hook.priority})"
            )
            return f"hook {hook.name}{priority}: {effect_name(hook)} {describe_hook(hook)}"
        case "alias":
            return f"alias {item.alias.pattern}: {', '.join(item.alias.words)}"
        case "defer":
            return f"defer {item.defer.pattern}{_for(item.defer.scope)}"
        case _:
            return f"never-defer {item.never_defer.pattern}{_for(item.never_defer.scope)}"


def _for(scope: Scope) -> str:
    words = describe_scope(scope)
    return words and f" {'at' if words.startswith('rollout ') else 'for'} {words}"
