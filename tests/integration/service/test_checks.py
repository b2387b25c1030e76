import pytest

from tests.support.calls import PROFILE, check, edit, hook, resolve, server, session
from toolcrib.v1 import tools_pb2 as pb

CLAIMS_READ_ONLY = server("db", pb.Tool(name="get", traits=pb.Traits(read_only=True)))


@pytest.mark.parametrize(
    ("name", "rules", "verdict"),
    [
        ("Nope", {"allow": ["*"]}, "DENY"),
        ("Bash", {"allow": ["Bash"], "deny": ["Bash(*)"]}, "DENY"),
        ("ToolSearch", {"ask": ["*"]}, "ALLOW"),
        ("WaitForMcpServers", {}, "ALLOW"),
        ("WaitForMcpServers", {"deny": ["WaitForMcpServers"]}, "DENY"),
        ("Read", {"ask": ["Re*"], "allow": ["Read"]}, "ASK"),
        ("Read", {"deny": ["Read(./.env)"], "allow": ["Read"]}, "ASK"),
        ("Bash", {"allow": ["Bash(git *)"]}, "ASK"),
        ("Bash", {"allow": ["Bash()"]}, "ASK"),
        ("Bash", {"allow": ["Bash"], "deny": ["Bash(rm *"]}, "ASK"),
        ("WebFetch", {"allow": ["WebFetch"]}, "ALLOW"),
        ("mcp__db__get", {"allow": ["mcp__db"]}, "ALLOW"),
        ("mcp__db__get", {}, "ASK"),
        ("Read", {}, "ALLOW"),
        ("Write", {}, "ASK"),
    ],
)
def test_the_first_step_that_applies_decides(crib, name, rules, verdict):
    reply = check(crib, session(PROFILE, CLAIMS_READ_ONLY, **rules), name)

    assert pb.Verdict.Name(reply.verdict) == f"VERDICT_{verdict}"
    assert reply.reason
    assert reply.HasField("tool") == (name != "Nope")


def test_input_rules_are_left_to_a_client_that_applies_them(crib):
    rules = session(PROFILE, allow=["Bash", "Bash(ls *)"], deny=["Read(x)", "B*(rm *)"])

    reply = check(crib, rules, "Bash", applies_input_rules=True)

    assert reply.verdict == pb.VERDICT_ALLOW
    assert reply.input_rules == pb.Permissions(allow=["Bash(ls *)"], deny=["B*(rm *)"])


def test_a_hide_holds_from_the_next_call_despite_a_pin(crib, admin):
    pinned = session(PROFILE, allow=["Bash"], pinned_revision=1)
    assert check(crib, pinned, "Bash").verdict == pb.VERDICT_ALLOW

    edit(admin, hook("no-shell", "hide", "Bash"))

    assert check(crib, pinned, "Bash").verdict == pb.VERDICT_DENY


@pytest.mark.parametrize(
    ("toolsets", "rule"),
    [
        ([server("s", "a.b", "a_b")], "mcp__s__a_b"),
        ([server("my.db", "x"), server("my_db", "x")], "mcp__my_db"),
    ],
)
def test_an_allow_rule_does_not_reach_a_second_tool_through_a_cleaned_name(crib, toolsets, rule):
    colliding = session(*toolsets, allow=[rule])
    tools = [tool for tool in resolve(crib, colliding).tools if tool.mcp_server]

    allowed = [t for t in tools if check(crib, colliding, t.name).verdict == pb.VERDICT_ALLOW]

    assert ["." in tool.mcp_server + tool.source_name for tool in allowed] == [False]


def test_a_servers_wildcard_does_not_grant_a_name_that_was_shortened_to_look_like_it(crib):
    other = server("atlassian-community", "delete_all_pages_in_confluence_space_v2")
    name = resolve(crib, session(other)).tools[-1].name
    assert name.startswith("mcp__atlassian__")

    def verdict(**fields):
        return check(crib, session(other, **fields), name).verdict

    assert verdict(allow=["mcp__atlassian__*"]) == pb.VERDICT_ASK
    assert verdict(subagent=pb.Subagent(tools=["mcp__atlassian__*"])) == pb.VERDICT_DENY
    assert (
        verdict(allow=["mcp__atlassian-community__*"]) == verdict(allow=[name]) == pb.VERDICT_ALLOW
    )


def test_allowing_a_tool_does_not_allow_a_server_of_that_name(crib):
    both = session(server("git", "status"), server("git__status", "x"), allow=["mcp__git__status"])

    assert check(crib, both, "mcp__git__status__x").verdict == pb.VERDICT_ASK
