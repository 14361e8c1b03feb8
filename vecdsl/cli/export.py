"""`vecdsl export`: write a kernel as an object file, a shared library or a saved kernel."""

import argparse
from pathlib import Path

from vecdsl.cli.problems import Misuse
from vecdsl.cli.subject import Commands, add_target, command, subject_of
from vecdsl.target import MACHINES

_MORE = """\
The output's suffix says what to write:
  .o    an object file, with a C header beside it
  .so   a shared library, with a C header beside it
  .vd   a saved kernel, which `vd.load` opens on any machine

A size may be None, which leaves it to run time. The files' names are printed."""


def add_to(commands: Commands) -> None:
    summary = "write a kernel as an object, a library or a saved kernel"
    example = "filters.py:blur NonexNone:float32 -o blur.so --machine avx2"
    parser = command(commands, "export", summary, _MORE, example)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PATH", help="the file")
    parser.add_argument("--name", help="what the C functions' names start with")
    parser.add_argument("--machine", choices=MACHINES, help="by default this very CPU")
    add_target(parser)
    parser.add_argument("--gradient", action="store_true", help="export the kernel's vjp instead")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    path, is_saved = options.output, options.output.suffix == ".vd"
    if path.suffix not in (".o", ".so", ".vd"):
        raise Misuse(f"cannot tell what to write to {path}. End it in .o, .so or .vd.")
    if is_saved and (options.name or options.machine):
        raise Misuse("a saved kernel holds no code, so it takes neither --name nor --machine.")
    subject = subject_of(options)
    subject = subject.gradient() if options.gradient else subject
    compiled = subject.kernel.compile(*subject.arguments, **subject.constants)
    if is_saved:
        compiled.save(path)
        print(path)
    else:
        compiled.export(path, name=options.name, machine=options.machine)
        print(path, path.with_suffix(".h"), sep="\n")
