"""`vecdsl show`: what the compiler makes of a kernel."""

import argparse
import sys

from vecdsl.cli.subject import Commands, add_target, command, subject_of

_PARTS = {
    "schedule": "the complete schedule, as code (the default)",
    "loops": "the loop nest",
    "source": "LLVM IR, or CUDA C",
    "assembly": "machine code, or PTX",
}
_MORE = """\
Nothing is run, so it needs no GPU, and a size may be None, which leaves it to run time.
If the schedule comes from a tuning record, a line on standard error says so."""


def add_to(commands: Commands) -> None:
    summary = "print a kernel's schedule, loops, source or assembly"
    parser = command(commands, "show", summary, _MORE, "filters.py:blur 1080x1920:float32 --loops")
    for part, meaning in _PARTS.items():
        parser.add_argument(
            f"--{part}", dest="parts", action="append_const", const=part, help=meaning
        )
    add_target(parser)
    parser.add_argument("--gradient", action="store_true", help="show the kernel's vjp instead")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    subject = subject_of(options)
    lowered = (subject.gradient() if options.gradient else subject).lowered()
    if lowered.record:
        print(f"# From the tuning record of {lowered.record}", file=sys.stderr)
    parts = options.parts or ["schedule"]
    print(*[str(getattr(lowered, each)).rstrip() for each in parts], sep="\n\n")
