"""`defer` and `never-defer`: the two lists of built-in tools."""

from functools import partial

from toolcrib.v1.admin_pb2 import (
    Edit,
    GetPolicyResponse,
    ListEntry,
    PolicyItem,
)
from toolcrib_cli.arguments import Args, Parser, add_subcommands
from toolcrib_cli.editing import add_edit_flags, add_scope_flags, scope, show_part, submit
from toolcrib_cli.items import describe_scope
from toolcrib_cli.terminal import say, table


def define_defer(parser: Parser) -> None:
    _define(parser, "defer")


def define_never_defer(parser: Parser) -> None:
    _define(parser, "never_defer")


def _define(parser: Parser, field: str) -> None:
    parser.examples = f"{parser.prog} add Workflow 'Task*' --kind bg --rollout 10"
    add_command = add_subcommands(parser)
    add = add_command("add", "add entries, or change their rollout", partial(_add, field))
    remove = add_command("remove", "remove the entries of a scope", partial(_remove, field))
    for command in add, remove:
        command.add_argument(
            "patterns", metavar="PATTERN", nargs="+", help="a built-in tool; * matches anything"
        )
        add_scope_flags(command, rollout=command is add)
        add_edit_flags(command)
    add_command("list", "show the list", partial(_list, field))


def _add(field: str, args: Args) -> None:
    submit(args, [Edit(add=item) for item in _items(field, args)])


def _remove(field: str, args: Args) -> None:
    submit(args, [Edit(remove=item) for item in _items(field, args)])


def _items(field: str, args: Args) -> list[PolicyItem]:
    entries = [ListEntry(pattern=name, scope=scope(args)) for name in dict.fromkeys(args.patterns)]
    if field == "defer":
        return [PolicyItem(defer=entry) for entry in entries]
    return [PolicyItem(never_defer=entry) for entry in entries]


def _list(field: str, args: Args) -> None:
    show_part(args, field, partial(_print_list, field))


def _print_list(field: str, reply: GetPolicyResponse) -> None:
    entries = getattr(reply.policy, field)
    if not entries:
        say(f"The {field.replace('_', '-')} list is empty.")
        return
    table(
        ["pattern", "scope"],
        [(entry.pattern, describe_scope(entry.scope) or "every session") for entry in entries],
    )
