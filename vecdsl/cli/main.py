"""Parse the command line, run a subcommand, and turn whatever goes wrong into one line."""

import argparse
import functools
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Any, NoReturn

from vecdsl.cli import bench, cache, export, info, show, tune
from vecdsl.cli.problems import FAILED, INTERRUPTED, MISUSED, Misuse, one_line
from vecdsl.errors import located

_EPILOG = """\
`vecdsl COMMAND --help` explains each command.

The exit status is 0 for success, 1 for a failure, 2 for a malformed command line,
and 130 after Ctrl-C."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise Misuse(f"{message}. See `{self.prog} --help`.")


def main(words: Sequence[str] | None = None) -> int:
    """Gives the exit status."""
    options = argparse.Namespace(traceback=False)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = functools.partial(_show_warning, located(""))
            _parse(words, options)
            status: int = options.run(options) or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return _ended("interrupted.", INTERRUPTED)
    except BrokenPipeError:
        # The reader has had enough, as `head` has. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        if options.traceback:
            raise
        return _ended(one_line(error), MISUSED if isinstance(error, Misuse) else FAILED)


def _parse(words: Sequence[str] | None, options: argparse.Namespace) -> None:
    description = "Tune, inspect, time and export vecdsl kernels."
    parser = _Parser(prog="vecdsl", description=description, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=metadata.version("vecdsl"))
    parser.add_argument("--traceback", action="store_true", help="show where a failure comes from")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for each in (tune, show, bench, export, cache, info):
        each.add_to(commands)
    # argparse leaves over a kernel's arguments that follow an option, and numbers such as -1e-3.
    rest = parser.parse_known_args(words, options)[1]
    takes_them = "arguments" in options
    if unknown := [w for w in rest if not takes_them or w.startswith("--") or _is_flag(w)]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if takes_them:
        options.arguments = [*options.arguments, *rest]


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word[1:].isalpha() and word != "-inf"


def _show_warning(own_line: str, message: Warning | str, *where: Any, **more: Any) -> None:
    text = " ".join(str(message).removeprefix(own_line).split())
    print(f"vecdsl: warning: {text}", file=sys.stderr)


def _ended(message: str, status: int) -> int:
    print(f"vecdsl: {message}", file=sys.stderr)
    return status
