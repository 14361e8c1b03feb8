"""What `profile` gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vecdsl.display.markup import Display, note, shortened, tag, title
from vecdsl.display.tables import Table, duration, figure
from vecdsl.profiling import plots
from vecdsl.profiling.roofline import Roofline

_MOST_STAGES = 30
ABOVE = (
    "Over 100% is possible: the roofline is that of a plain copy and of multiply-adds alone, and "
    "a kernel may do less than copy, or add beside its multiply-adds."
)
EMULATED = "The emulator's times say nothing of a GPU's."


@dataclass(frozen=True, repr=False)
class Profile:
    """A call of the kernel `name` on `target` took `seconds` at best, which `stages` divides.

    `bytes` and `flops` are what its algorithm needs, under any schedule. `flops` is None if data
    decides it. On a GPU, `stages` is empty and `roofline` is None.
    """

    name: str
    target: str
    seconds: float
    stages: Mapping[str, float]
    bytes: int
    flops: int | None
    roofline: Roofline | None

    @property
    def bytes_per_second(self) -> float:
        """Of the arguments and the results. Temporaries do not count."""
        return self.bytes / self.seconds

    @property
    def flops_per_second(self) -> float | None:
        """A multiply-add counts as two operations, and a function such as `exp` as one."""
        return None if self.flops is None else self.flops / self.seconds

    @property
    def efficiency(self) -> float | None:
        """The fraction of the speed that the roofline allows."""
        return max(self._fractions()) if self.roofline else None

    def plot(self, axes: Any = None) -> Any:
        """Draw the kernel's place under the roofline, on Matplotlib's `axes` or on new ones.

        Without a count of operations, the plot is of its bytes a second.
        """
        if self.flops and self.bytes:
            point = self.flops / self.bytes, self.flops / self.seconds
            return plots.roofline(axes, self.name, point, self.roofline)
        rates = {self.name: self.bytes_per_second}
        rates |= {"a plain copy": self.roofline.bytes_per_second} if self.roofline else {}
        return plots.bars(axes, {k: (v / 1e9, figure(v / 1e9)) for k, v in rates.items()}, "GB/s")

    def __repr__(self) -> str:
        return repr(self._display())

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return self._display()._repr_mimebundle_()

    def _is_above(self) -> bool:
        return round(self.efficiency or 0, 2) > 1

    def _fractions(self) -> tuple[float, float]:
        """Of the limit on memory, and of that on arithmetic."""
        assert self.roofline
        memory = self.bytes_per_second / self.roofline.bytes_per_second
        return memory, (self.flops_per_second or 0) / self.roofline.flops_per_second

    def _display(self) -> Display:
        heading = f"{shortened(self.name, 60)} on {self.target}: {duration(self.seconds)} a call"
        tables = [self._rates(), *[self._stages()] * bool(self.stages)]
        remarks = [EMULATED] * (self.target == "cuda-emulator")
        if self.flops is None:
            remarks.append("Data decides how many operations there are.")
        elif self.roofline:
            memory, arithmetic = self._fractions()
            limit = "arithmetic" if arithmetic > memory else "memory"
            remarks.append(f"It reaches {self.efficiency:.0%} of the roofline, which {limit} sets.")
            remarks += [ABOVE] * self._is_above()
        text = "\n\n".join([heading, *[each.text() for each in tables], *remarks])
        panes = tag("div", *[tag("div", each.markup()) for each in tables], kind="panes")
        return Display(text, title(heading), panes, *map(note, remarks))

    def _rates(self) -> Table:
        rates = self.bytes_per_second, self.flops_per_second
        rows = [["", "kernel"], ["GB/s", giga(rates[0])], ["GFLOP/s", giga(rates[1])]]
        if self.roofline:
            rows[0] += ["machine", "share"]
            for row, rate, limit in zip(rows[1:], rates, self.roofline, strict=True):
                row += [giga(limit), "-" if rate is None else f"{rate / limit:.0%}"]
        return Table(rows)

    def _stages(self) -> Table:
        longest = set(sorted(self.stages, key=self.stages.__getitem__)[-_MOST_STAGES:])
        times = [(shortened(n, 40), time) for n, time in self.stages.items() if n in longest]
        if others := [time for name, time in self.stages.items() if name not in longest]:
            times.append((f"{len(others):,} others", sum(others)))
        rows = [[name, duration(time), f"{time / self.seconds:.0%}"] for name, time in times]
        return Table([["stage", "time", "share"], *rows], [t / self.seconds for _, t in times])


def giga(rate: float | None) -> str:
    return "-" if rate is None else figure(rate / 1e9)
