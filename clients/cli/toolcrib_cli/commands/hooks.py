"""`hook` and `hide`."""

import hashlib
import re

from toolcrib.v1.admin_pb2 import (
    EFFECT_HIDE,
    Edit,
    Effect,
    GetPolicyResponse,
    Hook,
    PolicyItem,
    Scope,
)
from toolcrib_cli import arguments
from toolcrib_cli.arguments import Args, Parser, add_subcommands
from toolcrib_cli.editing import add_edit_flags, add_scope_flags, scope, show_part, submit
from toolcrib_cli.items import describe_hook, effect_name, priority_of
from toolcrib_cli.terminal import say, table

_PATTERN = "a tool, mcp__SERVER for a whole server, or * for anything"
_LONGEST_NAME = 256


def define_hook(parser: Parser) -> None:
    add_command = add_subcommands(parser)
    command = add_command("set", "add a hook, or replace the one of that name", _set)
    command.examples = parser.examples = (
        "toolcrib hook set hot --tool 'mcp__repo__get_*' --effect load\n"
        "toolcrib hook set big --tool '*' --effect defer \\\n"
        "    --when 'tool.estimated_tokens > 2000'"
    )
    add = command.add_argument
    add("name", metavar="NAME", help="what to call it")
    add("--tool", metavar="PATTERN", nargs="+", action="extend", required=True, help=_PATTERN)
    add("--effect", choices=["load", "defer", "hide"], required=True, help="what it does")
    add("--when", metavar="CEL", type=arguments.nonblank, help="a condition on tool and session")
    add(
        "--priority",
        metavar="N",
        type=arguments.number(-(2**31), 2**31 - 1),
        help="the lowest goes first [100]",
    )
    add_scope_flags(command)
    add_edit_flags(command)

    command = add_command("remove", "remove hooks", _remove)
    command.add_argument("names", metavar="NAME", nargs="+", help="as `hook list` shows it")
    add_edit_flags(command)

    add_command("list", "show the hooks, in order", _list)


def define_hide(parser: Parser) -> None:
    parser.examples = (
        "toolcrib hide mcp__git__git_reset -m 'loses work'\n"
        "toolcrib hook remove hide:mcp__git__git_reset   # show it again"
    )
    parser.add_argument("patterns", metavar="PATTERN", nargs="+", help=_PATTERN)
    add_scope_flags(parser)
    add_edit_flags(parser)
    parser.set_defaults(run=_hide)


def hide_name(pattern: str, where: Scope) -> str:
    """One name for each pattern and scope less the rollout, so that scopes stay apart."""
    fields = {"client": where.clients, "kind": where.kinds, "entry-point": where.entry_points}
    pairs = [(key, value) for key, values in fields.items() for value in sorted(set(values))]
    pairs += [(f"label.{key}", value) for key, value in sorted(where.labels.items())]
    parts = [_escape(pattern), *(f"{_escape(key)}={_escape(value)}" for key, value in pairs)]
    name = f"hide:{','.join(parts)}"
    if len(name) <= _LONGEST_NAME:
        return name
    suffix = f"%%{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name[: _LONGEST_NAME - len(suffix)] + suffix


def _escape(text: str) -> str:
    return re.sub("[%,=]", lambda match: f"%{ord(match[0]):X}", text)


def _set(args: Args) -> None:
    hook = Hook(
        name=args.name,
        patterns=args.tool,
        effect=Effect.Value(f"EFFECT_{args.effect.upper()}"),
        priority=args.priority,
        scope=scope(args),
        when=args.when,
    )
    submit(args, [Edit(add=PolicyItem(hook=hook))])


def _hide(args: Args) -> None:
    where = scope(args)
    hooks = [
        Hook(name=hide_name(pattern, where), patterns=[pattern], effect=EFFECT_HIDE, scope=where)
        for pattern in args.patterns
    ]
    submit(args, [Edit(add=PolicyItem(hook=hook)) for hook in hooks])


def _remove(args: Args) -> None:
    names = dict.fromkeys(args.names)
    submit(args, [Edit(remove=PolicyItem(hook=Hook(name=name))) for name in names])


def _list(args: Args) -> None:
    show_part(args, "hooks", _print_hooks)


def _print_hooks(reply: GetPolicyResponse) -> None:
    if not reply.policy.hooks:
        say("There are no hooks.")
        return
    table(
        ["name", "priority", "effect", "applies to"],
        [
            (
                hook.name,
                str(priority_of(hook)),
                effect_name(hook),
                describe_hook(hook),
            )
            for hook in reply.policy.hooks
        ],
    )
