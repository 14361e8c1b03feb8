"""`vecdsl tune`: search for a schedule, print it as code and keep it as a record."""

import argparse
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

from vecdsl.cli import words
from vecdsl.cli.problems import INTERRUPTED, Failure
from vecdsl.cli.subject import Commands, add_target, command, subject_of
from vecdsl.tuning import tune

_MORE = """\
It prints the schedule as code, and keeps it as a record that later calls use, in any
process. Ctrl-C ends the search and keeps the best so far. A second run goes on from there.
Arrays that are given as a shape hold random data."""


def add_to(commands: Commands) -> None:
    example = "layers.py:dense 96x200:float32 200x72:float32 72:float32 --seconds 30"
    parser = command(commands, "tune", "search for a faster schedule", _MORE, example)
    parser.add_argument("--seconds", type=words.seconds, default=60, help="the budget (default 60)")
    add_target(parser)
    parser.add_argument("--gradient", action="store_true", help="spend half of it on the vjp")
    parser.add_argument("--workers", type=words.count, metavar="N", help="trials at a time")
    parser.add_argument(
        "--dask", metavar="ADDRESS", help="run the trials on the cluster of this scheduler"
    )
    parser.add_argument(
        "--connect-seconds",
        type=words.seconds,
        default=10,
        metavar="SECONDS",
        help="how long to wait for that scheduler (default 10)",
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> int:
    subject = subject_of(options).with_data()
    with _executor(options.dask, options.connect_seconds) as executor:
        result = tune(
            subject.kernel,
            *subject.arguments,
            seconds=options.seconds,
            executor=executor,
            workers=options.workers,
            gradient=options.gradient,
            constants=subject.constants,
        )
        print(result)
    return INTERRUPTED if result.interrupted else 0


@contextmanager
def _executor(address: str | None, seconds: float) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise Failure("--dask needs Dask. Install it with `pip install 'vecdsl[tune]'`.") from None
    try:
        client: Any = Client(address, timeout=seconds, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise Failure(f"cannot reach the Dask scheduler at {address!r}: {error}") from None
    with client:
        yield client.get_executor()
