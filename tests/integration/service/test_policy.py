"""Edits, scopes, conditions, pins and history."""

import pytest

from tests.support.calls import (
    PROFILE,
    alias,
    codes,
    edit,
    entry,
    hook,
    refused,
    resolve,
    server,
    session,
    states,
)
from toolcrib.v1 import admin_pb2
from toolcrib.v1 import tools_pb2 as pb
from toolcrib.v1.admin_pb2 import Edit
from toolcrib_server.policy.items import Hook, ListEntry
from toolcrib_server.policy.scopes import Scope, bucket

TOOLS = server("s", "x", pb.Tool(name="big", description="d" * 2000))


def policy(admin, revision=0):
    return admin.GetPolicy(admin_pb2.GetPolicyRequest(revision=revision)).policy


def state(crib, name="mcp__s__x", **fields):
    return states(resolve(crib, session(PROFILE, TOOLS, **fields)))[name]


def test_a_new_database_has_three_entries_gated_off(admin):
    assert policy(admin) == admin_pb2.Policy(
        defer=[
            entry("defer", name, rollout=0).defer
            for name in ("ReportFindings", "ShareOnboardingGuide", "Workflow")
        ]
    )


def test_a_batch_is_one_revision_or_none(admin):
    with refused("INVALID_PATTERN", "toolcrib hook set defer-s --tool mcp__s --effect defer"):
        edit(admin, entry("defer", "Read"), entry("defer", "mcp__s"))

    reply = edit(admin, entry("defer", "Read"), alias("Read", "cat"), author="ana", message="Why")

    assert (reply.revision, reply.saved, len(reply.changes)) == (2, True, 2)
    newest, _ = admin.ListRevisions(admin_pb2.ListRevisionsRequest()).revisions
    assert (newest.number, newest.author, newest.message) == (2, "ana", "Why")


def test_a_dry_run_and_an_edit_that_changes_nothing_make_no_revision(admin):
    tried = edit(admin, entry("defer", "Read"), dry_run=True)
    repeated = edit(admin, entry("defer", "Workflow", rollout=0))

    assert (tried.revision, tried.saved, len(tried.changes)) == (1, False, 1)
    assert (repeated.revision, repeated.saved, len(repeated.changes)) == (1, False, 0)
    assert edit(admin, entry("defer", "Read")).revision == 2


def test_an_edit_can_name_the_revision_it_expects(admin):
    edit(admin, entry("defer", "Read"), expected_revision=1)

    with refused("REVISION_CONFLICT", "at revision 2"):
        edit(admin, entry("defer", "Write"), expected_revision=1)


def test_adding_an_entry_again_sets_its_rollout(admin):
    def rollout_after(**scope):
        edit(admin, entry("defer", "Workflow", **scope))
        stored = policy(admin).defer[-1].scope
        return stored.rollout if stored.HasField("rollout") else 100

    assert [rollout_after(), rollout_after(rollout=10), rollout_after()] == [100, 10, 10]


def test_an_alias_gains_and_loses_words(admin):
    edit(admin, alias("Read", "cat"), alias("Read", "читать", "view"))
    edit(admin, Edit(remove=alias("Read", "view")))
    assert policy(admin).aliases[0].words == ["cat", "читать"]

    edit(admin, Edit(remove=alias("Read")))
    assert not policy(admin).aliases


@pytest.mark.parametrize(
    ("missing", "hint"),
    [
        (hook("quite", "load"), "Did you mean quiet?"),
        (entry("defer", "Read"), "kind bg"),
        (alias("Read"), "toolcrib alias list"),
    ],
)
def test_removing_what_is_not_there_says_what_is(admin, missing, hint):
    edit(admin, hook("quiet", "defer", "Read"), entry("defer", "Read", kinds=["bg"]))

    with refused("NOT_FOUND", hint):
        edit(admin, Edit(remove=missing))


def test_every_part_of_a_scope_must_hold(crib, admin):
    edit(
        admin,
        hook(
            "h",
            "load",
            "mcp__s",
            clients=["a", "b"],
            kinds=["bg"],
            entry_points=["sdk"],
            labels={"team": "pay"},
        ),
    )
    inside = {
        "client": "b",
        "kind": "bg",
        "entry_point": "sdk",
        "labels": {"team": "pay", "x": "y"},
    }

    assert state(crib, **inside) == "LOADED"
    assert {state(crib, **inside | {field: None}) for field in inside} == {"DEFERRED"}


def test_raising_a_rollout_only_adds_sessions(crib, admin):
    def inside(rollout):
        edit(admin, hook("h", "load", "mcp__s", rollout=rollout))
        ids = ["", *map(str, range(200))]
        return {
            each
            for each in ids
            if states(resolve(crib, session(TOOLS, id=each)))["mcp__s__x"] == "LOADED"
        }

    none, few, most, everyone = map(inside, (0, 10, 99, 100))

    assert none < few < most < everyone
    assert 10 <= len(few) <= 30
    assert "" in everyone - most


def test_buckets_are_the_same_in_every_release():
    listed = ListEntry("defer", "Read", Scope(kinds=("bg",), labels=(("a", "b"),)))

    assert [bucket(Hook("h", (), "load").identity, each) for each in "abc"] == [40, 45, 33]
    assert [bucket(listed.identity, each) for each in "abc"] == [68, 70, 25]


def test_a_condition_sees_the_tool_and_the_session(crib, admin):
    when = (
        'tool.estimated_tokens < 100 && "t" in session.labels && session.context_window == 200000'
    )
    edit(admin, hook("small", "load", "mcp__s", when=when))

    assert state(crib, labels={"t": "1"}) == "LOADED"
    assert state(crib, "mcp__s__big", labels={"t": "1"}) == "DEFERRED"
    assert state(crib) == "DEFERRED"


@pytest.mark.parametrize(
    ("when", "phrase"),
    [
        ("tool.name ==", "Syntax error"),
        ("tool.nme == 'a'", "tool.source_name"),
        ("tool.name == 1", "no matching overload"),
        ("tool.name", "true or false"),
        ("session.labels.team == 'a'", "no labels"),
        ("session.kind == 'bg' && tool.name.matches('(')", "regular expression"),
        (r'tool.name.matches("\\pL{100}")', "too slow"),
        ("[1].all(x, x > 0)", "undeclared"),
        ("(" * 99 + "true" + ")" * 99, "too deeply"),
    ],
)
def test_a_wrong_condition_is_refused(admin, when, phrase):
    with refused("INVALID_CONDITION", phrase):
        edit(admin, hook("h", "load", "*", when=when))


@pytest.mark.parametrize(("effect", "expected"), [("hide", "HIDDEN"), ("load", "DEFERRED")])
@pytest.mark.parametrize("more", ["", " && !tool.read_only"])
def test_a_condition_that_fails_hides_or_is_skipped(crib, admin, effect, expected, more):
    edit(
        admin,
        hook(
            "h", effect, "mcp__s", when=f"'n' in session.labels && int(session.labels.n) > 1{more}"
        ),
    )

    reply = resolve(crib, session(TOOLS, labels={"n": "many"}))

    assert (states(reply)["mcp__s__x"], codes(reply)) == (expected, ["CONDITION_FAILED"])


def test_a_pin_holds_back_everything_but_a_hide(crib, admin):
    edit(admin, hook("hot", "load", "mcp__s"), hook("danger", "hide", "mcp__s__big"))

    reply = resolve(crib, session(TOOLS, pinned_revision=1))

    assert (reply.policy_revision, reply.latest_revision) == (1, 2)
    assert (states(reply)["mcp__s__x"], states(reply)["mcp__s__big"]) == ("DEFERRED", "HIDDEN")
    with refused("UNKNOWN_REVISION", "1 to 2"):
        resolve(crib, session(TOOLS, pinned_revision=2**64 - 1))


def test_revert_undoes_one_revision_and_rollback_all_since(admin):
    edit(admin, entry("defer", "Read"))
    edit(admin, entry("defer", "Write"))

    edit(admin, Edit(revert=2))
    assert {e.pattern for e in policy(admin).defer} & {"Read", "Write"} == {"Write"}

    assert edit(admin, Edit(rollback=2)).revision == 5
    assert policy(admin) == policy(admin, 2)
    (change,) = admin.DiffRevisions(admin_pb2.DiffRevisionsRequest(from_revision=3)).changes
    assert (change.before.defer.pattern, change.HasField("after")) == ("Write", False)


def test_revert_does_not_overwrite_a_later_edit(admin):
    edit(admin, hook("h", "load", "Read"))
    edit(admin, hook("h", "load", "Write"))

    with refused("REVISION_CONFLICT", "hook h"):
        edit(admin, Edit(revert=2))


def replacing(item):
    return Edit(replace=admin_pb2.Policy(hooks=[item.hook]))


@pytest.mark.parametrize(
    "narrowing",
    [
        Edit(revert=2),
        Edit(rollback=1),
        replacing(hook("h", "hide", "A", kinds=["bg", "ci"])),
        replacing(hook("h", "defer", "A", "B", kinds=["bg", "ci"])),
        replacing(hook("h", "hide", "A", "B", kinds=["bg"])),
        replacing(hook("h", "hide", "A", "B", labels={"a": "b"})),
        replacing(hook("h", "hide", "A", "B", rollout=99)),
        replacing(hook("h", "hide", "A", "B", when="session.fork_mode")),
    ],
)
def test_a_hide_is_not_narrowed_in_passing(admin, narrowing):
    edit(admin, hook("h", "hide", "A", "B", kinds=["bg", "ci"]))

    with refused("WOULD_UNHIDE", "hook h", "--allow-unhide"):
        edit(admin, narrowing)
    assert "UNHIDES" in codes(edit(admin, narrowing, allow_unhide=True))


def test_a_hide_may_be_widened(admin):
    edit(admin, hook("h", "hide", "A", kinds=["bg"], rollout=5, when="session.fork_mode"))

    assert edit(admin, replacing(hook("h", "hide", "A", "B"))).saved


def test_a_whole_policy_is_refused_by_item_and_field(admin):
    good, bad = hook("a", "load", "A").hook, hook("b", "load", "B", rollout=101).hook

    with refused("INVALID_FIELD", "hooks[1] (b): scope.rollout"):
        edit(admin, Edit(replace=admin_pb2.Policy(hooks=[good, bad])))
    with refused("INVALID_FIELD", "hooks[1] (a): repeats"):
        edit(admin, Edit(replace=admin_pb2.Policy(hooks=[good, good])))


def test_a_hook_that_became_a_hide_is_not_mistaken_for_its_pinned_self(crib, admin):
    edit(admin, hook("h", "load", "mcp__s", labels={"team": "a"}))
    edit(admin, hook("h", "hide", "mcp__s", labels={"team": "b"}))

    seen = [state(crib, pinned_revision=2, labels={"team": team}) for team in "aba"]

    assert seen == ["LOADED", "HIDDEN", "LOADED"]


def test_a_hide_of_a_suffixed_name_outlasts_the_collision(crib, admin):
    both = resolve(crib, session(server("s", "a.b", "a_b"))).tools
    edit(admin, hook("h", "hide", next(t.name for t in both if t.source_name == "a.b")))

    assert states(resolve(crib, session(server("s", "a.b"))))["mcp__s__a_b"] == "HIDDEN"
    assert states(resolve(crib, session(server("s", "a_b"))))["mcp__s__a_b"] == "DEFERRED"


def test_a_comment_in_a_condition_is_not_compiled(admin):
    assert edit(admin, hook("h", "load", "*", when='true // matches("\\d")')).saved
