"""The servers that have not connected, as far as the model may know of them."""

from collections.abc import Iterator
from typing import NamedTuple

from toolcrib.v1 import tools_pb2 as pb
from toolcrib_server.catalog.patterns import fits, split_rule
from toolcrib_server.catalog.tools import server_spellings
from toolcrib_server.engine.decisions import HIDDEN
from toolcrib_server.engine.sessions import Conversation
from toolcrib_server.engine.setups import Setup
from toolcrib_server.policy.items import Policy


class AbsentServers(NamedTuple):
    pending: tuple[str, ...]
    failed: tuple[pb.FailedMcpServer, ...]


def absent_servers(setup: Setup, conversation: Conversation, policy: Policy) -> AbsentServers:
    """Leaves out a server whose tools would all be hidden: nobody should wait for it."""
    if not setup.pending_servers and not setup.failed_servers:
        return AbsentServers((), ())
    patterns = set(_hiding_patterns(setup, conversation, policy))
    open_ended = [pattern.split("*") for pattern in patterns if pattern.endswith("*")]

    def is_shown(server: str) -> bool:
        return not any(
            name in patterns or any(fits(pieces, name + "__") for pieces in open_ended)
            for name in server_spellings(server)
        )

    return AbsentServers(
        tuple(filter(is_shown, setup.pending_servers)),
        tuple(server for server in setup.failed_servers if is_shown(server.name)),
    )


def _hiding_patterns(setup: Setup, conversation: Conversation, policy: Policy) -> Iterator[str]:
    shape = setup.shape
    yield from (rule.pattern for rule in setup.deny.rules if not rule.on_input)
    yield from (split_rule(rule)[0] for rule in shape.subagent.disallowed_tools)
    yield from (split_rule(each.pattern)[0] for each in shape.overrides if each.state == HIDDEN)
    for hook in policy.hooks:
        in_scope = hook.scope.admits_caller(shape) and conversation.is_in_scope_of(hook)
        if hook.effect == "hide" and not hook.when and in_scope:
            yield from hook.patterns
