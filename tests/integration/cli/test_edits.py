"""defer, never-defer, hook, hide, alias, and the policy's history."""

import getpass
import json
from pathlib import Path

import pytest

from tests.integration.cli.running import refusal, run

pytestmark = pytest.mark.usefixtures("served")


def revision():
    return int(run("policy", "export", "--json").json["revision"])


@pytest.mark.parametrize("name", ["defer", "never-defer"])
def test_a_list_entry_is_added_and_removed_by_its_scope(name):
    scope = "--client", "b", "--client", "a", "--kind", "bg", "--label", "team=ops"
    added = run(name, "add", "Lint", "Format", *scope, "--rollout", 10)
    words = "client a or b, kind bg, team=ops, rollout 10%"
    assert f"+ {name} Lint for {words}" in added.rows
    assert added.rows[-1] == "Saved as revision 2."
    assert "Lint" in refusal(name, "remove", "Lint")
    run(name, "remove", "Lint", *scope)
    rows = run(name, "list").rows
    assert f"Format {words}" in rows and f"Lint {words}" not in rows


def test_a_hook_is_set_replaced_and_removed():
    run("hook", "set", "h", "--tool", "Read", "--effect", "load")
    flags = "--effect", "defer", "--priority", -5, "--when", "tool.read_only"
    changed = run("hook", "set", "h", "--tool", "Glob", "Grep", "--tool", "Read", *flags)
    assert changed.rows[0] == "- hook h: load Read"
    assert run("hook", "list").rows[1:] == ["h -5 defer Glob, Grep, Read when tool.read_only"]
    run("hook", "remove", "h")
    assert run("hook", "list").out == "There are no hooks.\n"


def test_a_scoped_hide_leaves_the_wider_one():
    run("hide", "Bash", "mcp__db")
    run("hide", "Bash", "--kind", "bg")
    names = [hook["name"] for hook in run("hook", "list", "--json").json["policy"]["hooks"]]
    assert names == ["hide:Bash", "hide:Bash,kind=bg", "hide:mcp__db"]


def test_an_alias_gains_and_loses_words():
    run("alias", "add", "mcp__db__drop_table", "nuke", "删除")
    run("alias", "remove", "mcp__db__drop_table", "nuke")
    assert run("alias", "list").rows[1:] == ["mcp__db__drop_table 删除"]
    run("alias", "remove", "mcp__db__drop_table")
    assert run("alias", "list").out == "There are no aliases.\n"


@pytest.mark.parametrize(
    "edit",
    [
        "defer add Read",
        "defer remove Workflow",
        "never-defer add Read",
        "hook set h --tool Read --effect defer",
        "hide Read",
        "alias add Read peruse",
        "policy apply first.yaml",
        "policy revert 2",
        "policy rollback 1",
    ],
)
def test_every_edit_takes_a_message_a_dry_run_and_an_expected_revision(edit):
    Path("first.yaml").write_text(run("policy", "export").out)
    run("defer", "add", "Grep")
    assert "Dry run: nothing was saved" in run(*edit.split(), "--dry-run").out
    refusal(*edit.split(), "--if-revision", 1)
    assert revision() == 2
    run(*edit.split(), "--if-revision", 2, "-m", "[b]why")
    latest = run("policy", "log").rows[1]
    assert latest.startswith("3 ") and latest.endswith(f" {getpass.getuser()} [b]why")


def test_an_edit_that_changes_nothing_makes_no_revision():
    run("hide", "Bash")
    assert run("hide", "Bash").rows[-1] == "Nothing to change. The policy is still at revision 2."


def test_an_edit_is_previewed_on_logged_sessions_and_warned_about():
    run("resolve", "--tools", "db.json", "--session-id", "s1", "--client", "coder")
    result = run("hide", "mcp__db__drop_table", "mcp__db__list_tabels", "--dry-run")
    assert "mcp__db__drop_table coder deferred hidden 1" in result.rows
    assert "warning: " in result.err and "mcp__db__list_tables" in result.err


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (["defer", "add", "Read", "mcp__db"], "toolcrib hook set"),
        (["hook", "set", "h", "--tool", "*", "--effect", "hide", "--when", "tool.nme"], "nme"),
        (["hook", "remove", "nobody"], "nobody"),
        (["policy", "revert", "9"], "9"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, message):
    assert message in refusal(*edit)
    assert revision() == 1


@pytest.mark.parametrize("undo", ["revert 2", "rollback 1", "apply first.yaml"])
def test_undoing_a_hide_needs_the_flag(undo):
    Path("first.yaml").write_text(run("policy", "export").out)
    run("hide", "Bash")
    assert "--allow-unhide" in refusal("policy", *undo.split())
    assert "- hook hide:Bash: hide Bash" in run("policy", *undo.split(), "--allow-unhide").rows


def test_history_is_paged_compared_and_exported():
    first = run("policy", "export").out
    run("defer", "add", "Read")
    run("hide", "Bash")
    page = run("policy", "log", "--limit", 1, "--before", 3)
    assert page.rows[1].startswith("2 ") and "--before 2" in page.err
    assert run("policy", "diff", 1, 2).rows == ["+ defer Read", "1 change from revision 1 to 2."]
    assert run("policy", "diff", 1).rows[-1] == "2 changes from revision 1 to 3."
    assert run("policy", "export", "--revision", 1).out == first


def test_a_file_with_a_mistake_is_refused_whole():
    hooks = [
        {"name": "ok", "patterns": ["A"], "effect": "load"},
        {"name": "b", "patterns": ["B"], "effect": "load", "when": "1 +"},
    ]
    policy = {"version": 1, "defer": [], "never_defer": [], "aliases": [], "hooks": hooks}
    Path("p.yaml").write_text(json.dumps(policy))
    assert "hooks[1] (b): when" in refusal("policy", "apply", "p.yaml")
    Path("p.yaml").write_text("")
    assert refusal("policy", "apply", "p.yaml") == "error: p.yaml is empty"
    assert revision() == 1
