"""`vecdsl bench`: time a kernel, and race its tuning record against the schedule that it had."""

import argparse
import functools
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from vecdsl.cli import words
from vecdsl.cli.subject import Commands, Subject, add_target, command, subject_of
from vecdsl.jit import timing
from vecdsl.jit.executable import described
from vecdsl.jit.records import using
from vecdsl.jit.targets import device_for, to_device
from vecdsl.tuning.bench import machine_for

_LEAST_ROUNDS = 3
_UNITS = ((1, "s"), (1e-3, "ms"), (1e-6, "us"))
_MORE = """\
It prints the median time of a warm call, and the quartiles. If there is a tuning record, the
kernel runs with it and without it, turn by turn. For a GPU the arrays are copied there first.
Arrays that are given as a shape hold random data."""


def add_to(commands: Commands) -> None:
    parser = command(commands, "bench", "time a kernel", _MORE, "filters.py:blur 1080x1920:float32")
    parser.add_argument("--seconds", type=words.seconds, default=1, help="how long (default 1)")
    add_target(parser)
    parser.add_argument("--gradient", action="store_true", help="time the kernel's vjp instead")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    subject = subject_of(options)
    subject = (subject.gradient() if options.gradient else subject).with_data()
    algorithm, given, _, target = subject.kernel._traced(subject.arguments, subject.constants)
    if target != "cpu":
        placed = [to_device(x, target) if isinstance(x, np.ndarray) else x for x in given]
        subject = Subject(subject.kernel, tuple(placed), subject.constants)
    calls = [_warm_call(subject)]
    if subject.lowered().record:
        with using.ignored():
            calls.append(_warm_call(subject))
    watches = [timing.Stopwatch(call, device_for(target, [])) for call in calls]
    own, *others = timing.race(watches, _LEAST_ROUNDS, options.seconds)
    print(f"{described(algorithm, given)} on {machine_for(target)}")
    print(_summary(own) + " with its tuning record" * len(others))
    for other in others:
        print(f"{_summary(other)} without it: the record gives {timing.speedup(own, other):.2f}x")


def _warm_call(subject: Subject) -> Callable[[], object]:
    compiled = subject.kernel.compile(*subject.arguments, **subject.constants)
    compiled(*subject.arguments)
    return functools.partial(compiled, *subject.arguments)


def _summary(times: Sequence[float]) -> str:
    low, median, high = statistics.quantiles(times, method="inclusive")
    scale, unit = next((each for each in _UNITS if median >= each[0]), _UNITS[-1])
    return f"{median / scale:.4g} {unit} a call ({low / scale:.4g} to {high / scale:.4g})"
