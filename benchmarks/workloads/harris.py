"""The Harris corner response of a grey image: Sobel gradients, then 3x3 sums of their products.

By hand: strips in parallel, each with sliding windows of both gradients, computed together.
"""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, float32_lanes, uniform

STRIP = 32
# Halide warns of a Python float that is not a float32.
SCALE, SENSITIVITY = np.float32([1 / 12, 0.04]).tolist()

# An image as seen from one point: `at(dy, dx)`. With it, all the contenders share their arithmetic.
Window: TypeAlias = Callable[[int, int], Any]


def sobel(at: Window) -> Any:
    """The derivative along the second axis."""
    return (at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0)) * SCALE


def response(gx: Window, gy: Window) -> Any:
    def total(a: Window, b: Window) -> Any:
        return reduce(add, (a(dy, dx) * b(dy, dx) for dy in range(3) for dx in range(3)))

    xx, yy, xy = total(gx, gx), total(gy, gy), total(gx, gy)
    trace = xx + yy
    return xx * yy - xy * xy - SENSITIVITY * trace * trace


def formula(image: Array) -> Array:
    def window(array: Array) -> Window:
        height, width = array.shape
        return lambda dy, dx: array[dy : height - 2 + dy, dx : width - 2 + dx]

    gx, gy = sobel(window(image)), sobel(lambda dx, dy: window(image)(dy, dx))
    return response(window(gx), window(gy))


@vd.kernel
def harris(image: vd.Tensor) -> vd.Tensor:
    height, width = image.shape
    gx = vd.func(lambda y, x: sobel(lambda dy, dx: image[y + dy, x + dx]), name="gx")
    gy = vd.func(lambda y, x: sobel(lambda dx, dy: image[y + dy, x + dx]), name="gy")

    @vd.func((height - 4, width - 4))
    def out(y: vd.Tensor, x: vd.Tensor) -> vd.Tensor:
        return response(lambda dy, dx: gx[y + dy, x + dx], lambda dy, dx: gy[y + dy, x + dx])

    return out


def schedule() -> vd.Schedule:
    s, lanes = vd.Schedule(), float32_lanes()
    s["out"].split("y", STRIP).parallel("yo").vectorize("x", lanes)
    for gradient in "gx", "gy":
        s[gradient].store_at("out", "yo").compute_at("out", "yi").vectorize("x", lanes)
    s["gy"].compute_with("gx", "xo")
    return s


def _cost(image: Shape) -> Work:
    """Two gradients take 14 operations, their products 3, separable sums 12 and the response 7."""
    height, width = image
    results = (height - 4) * (width - 4)
    return Work(4 * (height * width + results), 36 * results)


WORKLOAD = Workload(
    harris,
    formula,
    shapes={"small": [(71, 133)], "cpu": [(1540, 2564)], "gpu": [(4612, 7684)]},
    cost=_cost,
    draw=uniform,
    hand={"by rows": schedule},
)
