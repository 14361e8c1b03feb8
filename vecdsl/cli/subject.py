"""The kernel and the arguments that `tune`, `show`, `bench` and `export` work on."""

import argparse
import inspect
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from vecdsl.cli import words
from vecdsl.cli.data import filled
from vecdsl.cli.loading import kernel_at
from vecdsl.cli.problems import Misuse, one_line
from vecdsl.errors import DefinitionError
from vecdsl.jit.gradients import vjp
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.lowered import Lowered
from vecdsl.jit.targets import TARGETS
from vecdsl.tuning.cotangents import cotangent_specs

Commands: TypeAlias = "argparse._SubParsersAction[Any]"

_ARGUMENTS = """\
the kernel's arguments, in order:
  float32[96,200]  96x200:float32   an array of that type and shape (quote the brackets in zsh)
  weights.npy                       an array from a file
  3  -0.5  True  None               themselves
  NAME=VALUE                        an argument by its name, or a keyword constant, which is a
                                    Python literal or else a string: strides=2 padding=SAME"""


@dataclass(frozen=True)
class Subject:
    """An argument may be a `Spec`."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    constants: dict[str, Any]

    def with_data(self) -> "Subject":
        return replace(self, arguments=tuple(filled(self.kernel, self.arguments, self.constants)))

    def gradient(self) -> "Subject":
        cotangents = cotangent_specs(self.kernel, self.arguments, self.constants)
        return Subject(vjp(self.kernel), (*self.arguments, *cotangents), self.constants)

    def lowered(self) -> Lowered:
        return self.kernel.lower(*self.arguments, **self.constants)


def command(commands: Commands, name: str, summary: str, more: str, example: str) -> Any:
    """The parser of a subcommand that takes a kernel and its arguments."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.\n\n{more}",
        epilog=f"{_ARGUMENTS}\n\nexample:\n  vecdsl {name} {example}",
    )
    parser.add_argument("kernel", metavar="FILE.py:KERNEL", help="or MODULE:KERNEL")
    parser.add_argument("arguments", metavar="ARGUMENT", nargs="*", default=[], help="see below")
    return parser


def add_target(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", choices=TARGETS, help="by default the kernel's own, or cpu")


def subject_of(options: argparse.Namespace) -> Subject:
    positional, named = [], {}
    for word in options.arguments:
        name, equals, value = word.partition("=")
        if not (equals and name.isidentifier()):
            positional.append(words.argument(word))
        elif name in named:
            raise Misuse(f"{name!r} is given twice.")
        else:
            named[name] = value
    kernel = kernel_at(options.kernel)
    parameters = inspect.signature(kernel._definition.function).parameters
    arguments = {name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL}
    keywords = {
        name: words.argument(value) if name in arguments else words.constant(value)
        for name, value in named.items()
    }
    kernel = kernel.on(options.target) if options.target else kernel
    try:
        return Subject(kernel, *kernel._definition.bind(tuple(positional), keywords))
    except DefinitionError as error:
        raise Misuse(one_line(error)) from None
