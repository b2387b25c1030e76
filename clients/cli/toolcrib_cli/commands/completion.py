"""`completion`: a script that knows every command, so that Tab never waits for Python."""

import argparse

import shtab

from toolcrib_cli import arguments, main
from toolcrib_cli.arguments import Args, Parser


def define_completion(parser: Parser) -> None:
    parser.examples = 'eval "$(toolcrib completion bash)"   # in ~/.bashrc'
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "powershell"], help="your shell")
    parser.set_defaults(run=_print_script)


def _print_script(args: Args) -> None:
    parser = main.build_parser()
    _offer_files(parser)
    print(shtab.complete(parser, args.shell))


def _offer_files(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if action.type is arguments.file or action.dest == "db":
            vars(action)["complete"] = shtab.FILE
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _offer_files(command)
