"""Layer 5: the `gpuaug` command.

Each subcommand is a module with `configure` and `run`, and one line in `_COMMANDS`. The module's
docstring is its help. Read demo.py first. options.py has the options that several share.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import gpuaug
from gpuaug.cli import bench, cache, demo, doctor, index, inspect, pack, preview, warmup
from gpuaug.cli.options import for_command

_COMMANDS = {
    "demo": demo,
    "preview": preview,
    "inspect": inspect,
    "index": index,
    "pack": pack,
    "bench": bench,
    "cache": cache,
    "doctor": doctor,
    "warmup": warmup,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gpuaug: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    # An abbreviation that works today would break when a similar option is added.
    parser = _Parser(prog="gpuaug", description=gpuaug.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"gpuaug {gpuaug.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        about = module.__doc__
        module.configure(
            commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    options = parser.parse_args(argv)
    try:
        _COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (gpuaug.Error, OSError) as error:
        print(f"gpuaug: {for_command(str(error), options.command)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("gpuaug: interrupted.", file=sys.stderr)
        return 130
    return 0
