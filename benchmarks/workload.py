"""What a workload is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

import vecdsl as vd
from vecdsl import target

Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
Function: TypeAlias = Callable[..., Any]

# "small" is awkward and quick, for tests. "gpu" fills an H100, and overflows its L2 cache.
Scale: TypeAlias = Literal["small", "cpu", "gpu"]


class Work(NamedTuple):
    """The least that any program must do.

    Each input is read once and each result written once. A comparison, or a function such as
    `exp`, counts as one operation.
    """

    bytes: int
    flops: int


def uniform(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return tuple(rng.random(shape, np.float32) for shape in shapes)


def normal(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    return tuple(rng.standard_normal(shape, np.float32) for shape in shapes)


@dataclass(frozen=True)
class Workload:
    """`kernel` is the plain algorithm, and `formula` its meaning in NumPy.

    Every contender must agree with the formula's float64 result, to within `tolerance` of that
    result's largest magnitude. `cost` and `draw` take the arguments' shapes, and `dtype` is the
    type that the work is done in. `batch` maps the position of each argument that has the batch
    size to that axis. `hand` makes schedules for a CPU.
    """

    kernel: vd.Kernel
    formula: Function
    shapes: Mapping[Scale, Sequence[Shape]]
    cost: Callable[..., Work]
    draw: Callable[..., tuple[Array, ...]] = normal
    dtype: DTypeLike = np.float32
    tolerance: float = 1e-5
    batch: Mapping[int, int] = field(default_factory=lambda: {0: 0})
    hand: Mapping[str, Callable[[], vd.Schedule]] = field(default_factory=dict)

    def arguments(self, scale: Scale) -> tuple[Array, ...]:
        """The same random arrays in every process."""
        return self.draw(np.random.default_rng(0), *self.shapes[scale])

    def specs(self, scale: Scale) -> tuple[vd.Spec, ...]:
        return tuple(vd.Spec(shape, self.dtype) for shape in self.shapes[scale])

    def with_batch(self, scale: Scale, size: Callable[[int], Any]) -> list[tuple[Any, ...]]:
        """The arguments' shapes, with `size(n)` in place of the batch size `n`."""
        return [
            tuple(
                size(n) if axis == self.batch.get(position) else n for axis, n in enumerate(shape)
            )
            for position, shape in enumerate(self.shapes[scale])
        ]

    def work(self, scale: Scale) -> Work:
        return self.cost(*self.shapes[scale])

    def size(self, scale: Scale) -> str:
        shapes = dict.fromkeys(self.shapes[scale])
        return " and ".join("x".join(map(str, shape)) for shape in shapes)

    def reference(self, arguments: Sequence[Array]) -> tuple[Array, ...]:
        wide = [each.astype(np.float64) if each.dtype.kind == "f" else each for each in arguments]
        return as_tuple(self.formula(*wide))

    def check(self, result: Any, arguments: Sequence[Array]) -> None:
        """Raise `AssertionError` unless `result` is right for `arguments`."""
        self.compare(result, self.reference(arguments))

    def compare(self, result: Any, reference: Sequence[Array]) -> None:
        for got, want in zip(as_tuple(result), reference, strict=True):
            bound = self.tolerance * max(want.max(), -want.min()) if want.dtype.kind == "f" else 0
            if not _is_close(got := np.asarray(got), want, bound):
                widened = got.astype(want.dtype)
                np.testing.assert_allclose(widened, want, rtol=0, atol=bound, strict=True)


def _is_close(got: Array, want: Array, bound: float) -> bool:
    """NumPy's assertion takes seconds and gigabytes at a GPU's sizes. This stays in the cache."""
    if got.shape != want.shape:
        return False
    parts = (np.array_split(each.reshape(-1), 1 + want.size // 2**15) for each in (got, want))
    return all(np.abs(a - b).max() <= bound for a, b in zip(*parts, strict=True))


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def float32_lanes() -> int:
    """The width of a vector, which hand schedules on both sides are written in terms of."""
    return target.current().vector_bytes // 4
