"""`compare`: time several schedules and a NumPy function, once they are known to agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vecdsl.display.markup import Display, note, shortened
from vecdsl.display.tables import Table, duration, figure
from vecdsl.errors import DefinitionError, concise, located
from vecdsl.jit.arguments import cleaned, resident
from vecdsl.jit.checking import check
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.targets import TARGETS, target_for, views_among
from vecdsl.jit.timing import Stopwatch, race
from vecdsl.profiling import plots
from vecdsl.profiling.result import ABOVE, EMULATED, Profile, giga
from vecdsl.profiling.subjects import ROUNDS, SECONDS, Subject
from vecdsl.schedule import Schedule

_NUMPY = "NumPy"


@dataclass(frozen=True, repr=False)
class Comparison:
    """`profiles` has a `Profile` for each name, without stage times. The first is the baseline.

    For the names in `tuned`, the schedule of a tuning record took the place of the one given.
    """

    profiles: Mapping[str, Profile]
    tuned: tuple[str, ...] = ()

    @property
    def seconds(self) -> dict[str, float]:
        """The time of a call for each name."""
        return {name: each.seconds for name, each in self.profiles.items()}

    def plot(self, axes: Any = None) -> Any:
        """Draw each one's speed as a bar, on Matplotlib's `axes` or on new ones."""
        baseline, *_ = seconds = self.seconds
        speeds = {n: (seconds[baseline] / time, duration(time)) for n, time in seconds.items()}
        return plots.bars(axes, speeds, "speed over the first")

    def __repr__(self) -> str:
        return repr(self._display())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return self._display()._repr_mimebundle_()

    def _display(self) -> Display:
        times = list(self.seconds.values())
        rows = [["", "time", "speed-up", "GB/s", "GFLOP/s", "of roofline"]]
        for name, each in self.profiles.items():
            speed = duration(each.seconds), figure(times[0] / each.seconds)
            rates = giga(each.bytes_per_second), giga(each.flops_per_second)
            share = "-" if each.efficiency is None else f"{each.efficiency:.0%}"
            rows.append([shortened(name, 40), *speed, *rates, share])
        table = Table(rows, [min(times) / each for each in times])
        remarks = [EMULATED] * any(p.target == "cuda-emulator" for p in self.profiles.values())
        remarks += [ABOVE] * any(each._is_above() for each in self.profiles.values())
        if self.tuned:
            names = ", ".join(repr(shortened(name, 40)) for name in self.tuned)
            remarks.append(f"Timed with the schedule of a tuning record: {names}.")
        return Display("\n".join([table.text(), *remarks]), table.markup(), *map(note, remarks))


@concise
def compare(
    kernel: Kernel,
    /,
    *arguments: Any,
    schedules: Mapping[str, Schedule | Kernel] | None = None,
    against: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **constants: Any,
) -> Comparison:
    """Time the NumPy function `against`, `kernel` as it is, and each of `schedules`, by name.

    A schedule may also be a whole kernel that takes the same arguments. All are first checked
    against the first, as by `check` with `rtol` and `atol`. The result shows as a table.
    """
    kernels = _kernels(kernel, arguments, {} if schedules is None else schedules, against)
    on_host = cleaned(arguments)
    expected = (kernel if against is None else against)(*on_host, **constants)
    subjects = {name: Subject(each, arguments, constants) for name, each in kernels.items()}
    for name, subject in subjects.items():
        check(_named(name, subject), *on_host, against=lambda *_: expected, rtol=rtol, atol=atol)
    times = race([each.watch for each in subjects.values()], ROUNDS, SECONDS * len(subjects))
    profiles = {n: subjects[n].profile(min(t), {}) for n, t in zip(subjects, times, strict=True)}
    tuned = tuple(name for name, subject in subjects.items() if subject.is_tuned)
    if against is None:
        return Comparison(profiles, tuned)
    # It takes no turns with the kernels, because the threads of a BLAS spin on after a call.
    seconds = min(race([Stopwatch(lambda: against(*on_host, **constants))], ROUNDS, SECONDS)[0])
    first = next(iter(profiles.values()))
    return Comparison(
        {_NUMPY: replace(first, name=_NUMPY, target="cpu", seconds=seconds), **profiles}, tuned
    )


def _named(name: str, subject: Subject) -> Callable[..., Any]:
    """The very call that is timed, under the name that `check` reports."""

    def call(*arguments: Any) -> Any:
        return subject.run()

    call.__name__ = repr(name)
    return call


def _kernels(
    kernel: Kernel, arguments: tuple[Any, ...], schedules: Mapping[str, Any], against: object
) -> dict[str, Kernel]:
    if not isinstance(kernel, Kernel):
        problem = f"expected a kernel, not {kernel!r:.60}. Decorate it with @vd.kernel"
    elif not isinstance(schedules, Mapping) or not all(
        isinstance(name, str) and isinstance(each, Schedule | Kernel)
        for name, each in schedules.items()
    ):
        problem = '`schedules` gives each schedule or kernel a name, as in {"tiled": s}'
    elif against is not None and (not callable(against) or _NUMPY in schedules):
        problem = f"`against` must be a function, and then no schedule can be named {_NUMPY!r}"
    else:
        target = target_for(kernel._target, views_among(resident(arguments)))
        own = "as it is" if kernel._forward[target].mentioned else "automatic"
        return {own: kernel} | {n: _scheduled(kernel, target, s) for n, s in schedules.items()}
    raise DefinitionError(located(f"{problem}."))


def _scheduled(kernel: Kernel, target: str, schedule: Schedule | Kernel) -> Kernel:
    """A schedule for another kind of target than the kernel's takes the kernel there."""
    if isinstance(schedule, Kernel):
        return schedule
    is_own = TARGETS[target] == schedule.target
    return kernel.with_schedule(schedule).on(target if is_own else schedule.target)
