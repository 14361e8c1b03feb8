"""What `tune` gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vecdsl.autoschedule.steering import Setting
from vecdsl.jit.kernel import Kernel
from vecdsl.schedule import Schedule
from vecdsl.showing import Shown


@dataclass(frozen=True)
class Trial:
    """One candidate, which ended `elapsed` seconds into the search.

    `status` is "timed", or else "refused", "wrong", "failed", "crashed" or "timeout", with a
    `cause`. `speedup` is over the baseline, from a short race. `settings` are the choices made.
    """

    elapsed: float
    status: str
    schedule: Schedule | None
    settings: Mapping[str, Setting]
    seconds: float | None
    speedup: float | None
    cause: str


@dataclass(frozen=True, repr=False)
class Tuned(Shown):
    """`kernel` has `schedule`, with which a call took `seconds` on `machine`.

    That was `speedup` times as fast as the baseline, in a race after the search. It prints as code.
    """

    kernel: Kernel
    schedule: Schedule
    speedup: float
    seconds: float
    trials: Sequence[Trial]
    machine: str
    interrupted: bool = False
    gradient: "Tuned | None" = None

    def __repr__(self) -> str:
        found = f"{self.speedup:.2f} times as fast" if self.speedup > 1 else "nothing was faster"
        lines = [
            f"# {self.kernel._definition.name!r}: {found}, {1e3 * self.seconds:.3g} ms, "
            f"after {counted(len(self.trials))}{' and an interrupt' * self.interrupted}",
            f"# on {self.machine}",
            str(self.schedule),
        ]
        if self.gradient:
            lines = [repr(self.gradient), "gradient = s", "", *lines]
        return "\n".join(lines)

    def plot(self, axes: Any = None) -> Any:
        """Draw each trial's speed-up against time, on Matplotlib's `axes` or on new ones."""
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(figsize=(7, 3.5), layout="constrained")[1]
        timed = [(each.elapsed, each.speedup) for each in self.trials if each.speedup]
        failed = [each.elapsed for each in self.trials if not each.speedup]
        best = [(0.0, 1.0)]
        for elapsed, speedup in timed:
            best.append((elapsed, max(speedup, best[-1][1])))
        axes.plot([x for x, _ in timed], [y for _, y in timed], ".", alpha=0.6, label="trial")
        axes.step(*zip(*best, strict=True), where="post", label="best so far")
        axes.axhline(self.speedup, linestyle="--", color="C2", label="confirmed")
        if failed:
            axes.plot(failed, [0] * len(failed), "x", color="C3", clip_on=False, label="not timed")
        axes.set(xlabel="seconds of search", ylabel="speed over the baseline", ylim=(0, None))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
        return axes


def counted(trials: int) -> str:
    return f"{trials} trial{'s' * (trials != 1)}"
