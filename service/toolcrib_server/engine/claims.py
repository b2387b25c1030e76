"""Which policy items reach which of a session's tools."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass

from toolcrib.v1 import tools_pb2 as pb
from toolcrib_server.catalog import limits
from toolcrib_server.catalog.matcher import Matcher, Tools
from toolcrib_server.catalog.text import quoted
from toolcrib_server.catalog.tools import Tool
from toolcrib_server.engine.sessions import Conversation
from toolcrib_server.engine.setups import Setup
from toolcrib_server.policy.conditions import Condition, compiled, session_facts
from toolcrib_server.policy.items import Hook, ListEntry, PolicyView
from toolcrib_server.policy.scopes import EVERYONE


@dataclass(frozen=True, slots=True, eq=False)
class Claim:
    """A hook or list entry, with the tools that it reaches."""

    item: Hook | ListEntry
    # One group for each pattern, or a single one once `when` has been run.
    groups: tuple[Tools, ...]
    # Tells apart the claims that one plan can give.
    key: Hashable
    # The hook's `when`, while it has still to be run.
    condition: Condition | None = None
    warning: pb.Warning | None = None

    @property
    def tools(self) -> list[Tool]:
        return list(dict.fromkeys(tool for group in self.groups for tool in group))

    @property
    def varies(self) -> bool:
        """Whether it depends on a conversation's id or labels."""
        scope = self.item.scope
        return bool(scope.labels or scope.rollout < EVERYONE or self.condition)

    def admits(self, conversation: Conversation) -> bool:
        scope = self.item.scope
        return (not scope.labels or scope.admits_labels(conversation.labels)) and scope.admits_id(
            self.item.identity, conversation.id
        )


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """A policy, cut down to the items that can matter to one setup."""

    setup: Setup
    # In the order in which they are tried.
    claims: tuple[Claim, ...]
    # Those of them that each conversation must settle for itself.
    varying: tuple[Claim, ...]
    near_misses: tuple[tuple[str, Tool], ...]

    @property
    def size(self) -> int:
        groups = {id(group): len(group) for claim in self.claims for group in claim.groups}
        return 1000 * len(self.claims) + 8 * sum(groups.values()) + 200 * len(self.near_misses)


Narrow = Callable[[Claim, Setup, Mapping[str, str]], Claim]


def build_plan(setup: Setup, view: PolicyView, narrow: Narrow) -> Plan:
    """`narrow` gives what `with_condition_run` does, perhaps from a cache."""
    matcher = Matcher(setup.inventory)
    claims = []
    for item in view.deciding_items():
        if item.scope.rollout and item.scope.admits_caller(setup.shape):
            groups = tuple(filter(None, map(matcher.find, item.patterns)))
            condition = compiled(item.when) if isinstance(item, Hook) and item.when else None
            if groups:
                claims.append(Claim(item, groups, item.identity, condition))

    runs = 0
    for claim in claims:
        if claim.condition:
            runs += len(claim.tools) if claim.condition.reads_tool else 1
            limits.CONDITION_RUNS.check("the policy's hooks, for this session", runs)

    claims = [
        narrow(c, setup, {}) if c.condition and not c.condition.reads_labels else c for c in claims
    ]
    varying = tuple(claim for claim in claims if claim.varies)
    return Plan(setup, tuple(claims), varying, tuple(matcher.near_misses()))


def with_condition_run(claim: Claim, setup: Setup, labels: Mapping[str, str]) -> Claim:
    """The claim on just those tools for which its `when` holds. A hide that fails still hides."""
    assert claim.condition and isinstance(claim.item, Hook)
    facts = session_facts(setup.shape, labels)
    hides = claim.item.effect == "hide"
    if claim.condition.reads_tool:
        results = {tool: claim.condition.test(tool, facts) for tool in claim.tools}
        kept = tuple(t for t, result in results.items() if result is True or (result and hides))
        groups: tuple[Tools, ...] = (kept,)
        outcome: Hashable = frozenset(kept)
        error = min((result for result in results.values() if isinstance(result, str)), default="")
    else:
        result = claim.condition.test(claim.groups[0][0], facts)
        outcome = bool(result is True or (result and hides))
        groups = claim.groups if outcome else ()
        error = result if isinstance(result, str) else ""
    warning = _failure_warning(claim.item, error) if error else None
    return Claim(claim.item, groups, (claim.key, outcome, error), warning=warning)


def _failure_warning(hook: Hook, error: str) -> pb.Warning:
    consequence = "hid its tools" if hook.effect == "hide" else "was skipped"
    message = f"The {hook} {consequence} where its condition failed: {quoted(error)}."
    return pb.Warning(code="CONDITION_FAILED", message=message, subject=hook.name)
