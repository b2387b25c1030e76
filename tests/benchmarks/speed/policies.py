"""A policy of any size, in the proportions that a company's might have."""

import random
from itertools import cycle, islice

from tests.benchmarks.speed import workload
from toolcrib.v1 import admin_pb2 as admin

# rules.rego has the same three, by their text.
CONDITIONS = (
    "tool.estimated_tokens < 60",
    "tool.estimated_tokens > 300",
    "session.context_window < 100000",
)
# Of every hundred items.
_KINDS = {
    "exact": 47,
    "server": 15,
    "wildcard": 10,
    "rollout": 3,
    "condition": 5,
    "entry": 10,
    "alias": 10,
}
_EFFECTS = (admin.EFFECT_LOAD, admin.EFFECT_DEFER, admin.EFFECT_LOAD, admin.EFFECT_HIDE)
_VERBS = ("delete", "remove", "list", "search", "create", "update", "send")


def policy_of(items, toolsets):
    """The same policy for the same arguments. Its first item is the hook that edits replace."""
    chance, tools = random.Random(0), workload.mcp_tools(toolsets)
    policy = admin.Policy(hooks=[edited_hook(tools[0][1])])
    kinds = cycle(kind for kind, share in _KINDS.items() for _ in range(share))
    picks = cycle(chance.sample(tools, len(tools)))
    for number, kind in islice(enumerate(kinds), 1, items):
        server, tool = next(picks)
        if kind == "alias":
            policy.aliases.add(pattern=tool + "*" * (number // 100 % 2), words=[f"word{number}"])
        elif kind == "entry":
            _add_entry(policy, number)
        else:
            policy.hooks.append(_hook(kind, number, server, tool, chance))
    return policy


def edited_hook(tool):
    """It goes before all the others, so it always loads the tool."""
    return admin.Hook(name="edited", patterns=[tool], effect=admin.EFFECT_LOAD, priority=1)


def _hook(kind, number, server, tool, chance):
    hook = admin.Hook(
        name=f"{kind}-{number}",
        effect=_EFFECTS[number % len(_EFFECTS)],
        priority=chance.randrange(10, 200),
    )
    match kind:
        case "exact":
            hook.patterns.append(tool)
            hook.scope.CopyFrom(_scope(chance))
        case "server":
            hook.patterns.append(server)
            hook.scope.CopyFrom(_scope(chance))
        case "wildcard":
            hook.patterns.append(f"{chance.choice([server, 'mcp__*'])}__{chance.choice(_VERBS)}*")
            hook.scope.CopyFrom(_scope(chance))
        case "rollout":
            hook.patterns.append(tool)
            hook.effect = admin.EFFECT_LOAD
            hook.scope.rollout = (10, 25, 50)[number % 3]
        case "condition":
            hook.patterns.append("mcp__*" if number % 3 else server)
            hook.effect = admin.EFFECT_DEFER if number % 3 else admin.EFFECT_LOAD
            hook.when = CONDITIONS[number % 3]
    return hook


def _scope(chance):
    """Half of the hooks are for everyone."""
    narrow = [
        admin.Scope(kinds=["bg"]),
        admin.Scope(clients=[workload.CLIENT]),
        admin.Scope(clients=["another-client"]),
        admin.Scope(labels={"team": chance.choice(workload.TEAMS)}),
    ]
    return chance.choice(narrow) if chance.random() < 0.5 else admin.Scope()


def _add_entry(policy, number):
    """An entry is known by its pattern and scope, so each hundred is for other entry points."""
    entries, names = (
        (policy.defer, workload.LOADED_BUILT_INS)
        if number % 2
        else (policy.never_defer, workload.DEFERRED_BUILT_INS)
    )
    scope = admin.Scope(entry_points=["sdk" if number % 3 else "cli", f"app-{number // 100}"])
    entries.add(pattern=names[number // 2 % len(names)], scope=scope)
