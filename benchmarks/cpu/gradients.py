"""The time of a kernel's `vjp`, for all its float inputs, as a multiple of the kernel's own.

Both have the automatic schedule and allocate their results. Each gradient is first compared with
the interpreter's at a small size.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.cpu.timing import best_time
from benchmarks.processes import in_new_process
from benchmarks.report import Table, quartiles, ratios


def blur(image: vd.Tensor) -> vd.Tensor:
    rows = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) / 3
    return (rows[:-2] + rows[1:-1] + rows[2:]) / 3


def convolution(x: vd.Tensor, w: vd.Tensor, stride: int = 1) -> Any:
    """Channels last, with zeros around the image."""
    wide, (n, height, width, channels) = vd.extend(x), x.shape

    def y(b: Any, i: Any, j: Any, f: Any) -> Any:
        return vd.sum(
            (*w.shape[:2], channels),
            lambda u, v, c: wide[b, stride * i + u - 1, stride * j + v - 1, c] * w[u, v, c, f],
        )

    return vd.func((n, height // stride, width // stride, w.shape[3]), y)


def lookup(table: vd.Tensor, ids: vd.Tensor) -> vd.Tensor:
    return table[ids]


# The shape of each argument. The last case's second argument indexes its first.
CASES: dict[str, tuple[Callable[..., Any], Sequence[tuple[int, ...]]]] = {
    "3x3 blur": (blur, [(2048, 2048)]),
    "3x3 convolution": (lambda x, w: convolution(x, w), [(8, 56, 56, 64), (3, 3, 64, 64)]),
    "the same, stride 2": (lambda x, w: convolution(x, w, 2), [(8, 112, 112, 64), (3, 3, 64, 64)]),
    "matmul": (lambda a, b: a @ b, [(1024, 1024), (1024, 1024)]),
    "rows of a table": (lookup, [(20_000, 128), (50_000,)]),
}


def run(rounds: int, small: bool) -> Iterator[Table]:
    rows = []
    for name in list(CASES)[:1] if small else CASES:
        forward, backward = in_new_process(_measure, name, rounds, small)
        shapes = " and ".join("x".join(map(str, shape)) for shape in CASES[name][1])
        times = [quartiles(each, 1e3) for each in (forward, backward)]
        rows.append([f"{name}, {shapes}", *times, quartiles(ratios(backward, forward))])
    yield Table("gradients", ["", "forward, ms", "vjp, ms", "vjp over forward"], rows)


def _measure(name: str, rounds: int, small: bool) -> tuple[list[float], list[float]]:
    kernel = vd.kernel(CASES[name][0])
    inputs = _arguments(name, most=6)
    vd.check(vd.vjp(kernel), *inputs, kernel.reference(*inputs))
    inputs = inputs if small else _arguments(name)
    forward = kernel.compile(*inputs)
    arguments = [*inputs, forward(*inputs)]
    backward = vd.vjp(kernel).compile(*arguments)
    calls = lambda: forward(*inputs), lambda: backward(*arguments)
    times = [[best_time(call, small) for call in calls] for _ in range(rounds)]
    return [each for each, _ in times], [each for _, each in times]


def _arguments(name: str, most: float = np.inf) -> list[Any]:
    random, (function, shapes) = np.random.default_rng(0), CASES[name]
    found = [random.random([int(min(n, most)) for n in shape], np.float32) for shape in shapes]
    if function is lookup:
        return [found[0], random.integers(len(found[0]), size=found[1].shape)]
    return found
