"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Shape, Work, Workload, uniform
from vecdsl import Tensor

TAPS, AMOUNT = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16), 1.5
SIDE = 5
AROUND = [(u, v) for u in range(3) for v in range(3) if (u, v) != (1, 1)]
EPSILON = 1e-3


def unsharp(image: Any) -> Any:
    """An interleaved colour image, plus some of what a separable 5x5 Gaussian takes from it."""
    height, width, _ = image.shape
    columns = sum(tap * image[k : height - 4 + k] for k, tap in enumerate(TAPS))
    blurred = sum(tap * columns[:, k : width - 4 + k] for k, tap in enumerate(TAPS))
    return (1 + AMOUNT) * image[2:-2, 2:-2] - AMOUNT * blurred


def opening_in(library: Any, image: Any) -> Any:
    """An erosion and then a dilation by a square, each along one axis at a time."""
    for pick in library.minimum, library.maximum:
        height, width = (extent - SIDE + 1 for extent in image.shape)
        image = reduce(pick, [image[k : height + k] for k in range(SIDE)])
        image = reduce(pick, [image[:, k : width + k] for k in range(SIDE)])
    return image


def lives(at: Callable[[int, int], Any]) -> Any:
    """Conway's rule for the middle cell of a 3x3 window."""
    first, *others = (at(u, v) for u, v in AROUND)
    count = sum(others, first)
    return (count == 3) | ((count == 2) & (at(1, 1) == 1))


@vd.kernel
def life(cells: Tensor) -> Tensor:
    """One generation, on a torus."""
    torus = vd.extend(cells, "wrap")

    @vd.func(cells.shape, dtype=cells.dtype)
    def new(i: Tensor, j: Tensor) -> Tensor:
        return lives(lambda u, v: torus[i + u - 1, j + v - 1])

    return new


def life_in(concatenate: Callable[..., Any], cells: Any) -> Any:
    """The result is boolean."""
    height, width = cells.shape
    tall = concatenate([cells[-1:], cells, cells[:1]], 0)
    torus = concatenate([tall[:, -1:], tall, tall[:, :1]], 1)
    return lives(lambda u, v: torus[u : u + height, v : v + width])


def blended(at: Callable[[int, int], Any], down: Any, across: Any) -> Any:
    mix = lambda a, b, share: a + (b - a) * share
    return mix(mix(at(0, 0), at(0, 1), across), mix(at(1, 0), at(1, 1), across), down)


@vd.kernel
def warp(image: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Bilinear samples of an image, at places inside it."""

    @vd.func(ys.shape)
    def sampled(i: Tensor, j: Tensor) -> Tensor:
        top, left = vd.floor(ys[i, j]), vd.floor(xs[i, j])
        at = lambda u, v: image[top.astype(np.int32) + u, left.astype(np.int32) + v]
        return blended(at, ys[i, j] - top, xs[i, j] - left)

    return sampled


def warp_in(library: Any, whole: Callable[[Any], Any], image: Any, ys: Any, xs: Any) -> Any:
    """`library.take` indexes the flat image."""
    top, left, width = library.floor(ys), library.floor(xs), image.shape[1]
    first = whole(top) * width + whole(left)
    return blended(lambda u, v: library.take(image, first + (u * width + v)), ys - top, xs - left)


def _draw_lens(
    rng: np.random.Generator, image: Shape, places: Shape, _: Shape
) -> tuple[Array, ...]:
    """The places that undo a lens's distortion."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in places), indexing="ij")
    scale = 0.83 + 0.08 * (x * x + y * y)
    ys, xs = ((each * scale + 1) * ((n - 1) / 2) for each, n in zip((y, x), image, strict=True))
    return *uniform(rng, image), ys, xs


def differences(images: Any) -> tuple[Any, Any]:
    here = images[:, :-1, :-1]
    return images[:, 1:, :-1] - here, images[:, :-1, 1:] - here


def variation_in(library: Any, images: Any) -> Any:
    """Each image's total variation, smoothed at zero."""
    down, across = differences(images)
    return library.sqrt(down * down + across * across + EPSILON).sum((1, 2))


def _variation_vjp(images: Array, d_loss: Array) -> Array:
    down, across = differences(images)
    scale = d_loss[:, None, None] / np.sqrt(down * down + across * across + EPSILON)
    down *= scale
    across *= scale
    d_images = np.zeros_like(images)
    d_images[:, 1:, :-1] = down
    d_images[:, :-1, 1:] += across
    d_images[:, :-1, :-1] -= down + across
    return d_images


WORKLOADS = {
    "unsharp": Workload(
        vd.kernel(unsharp),
        unsharp,
        shapes={"small": [(71, 37, 3)], "cpu": [(1083, 1923, 3)]},
        cost=lambda x: Work(4 * 2 * prod(x), 19 * prod(x)),
        draw=uniform,
    ),
    "opening": Workload(
        vd.kernel(lambda image: opening_in(vd, image)),
        partial(opening_in, np),
        shapes={"small": [(71, 133)], "cpu": [(4001, 6007)]},
        cost=lambda x: Work(2 * prod(x), SIDE * prod(x)),
        draw=lambda rng, x: (rng.integers(256, size=x, dtype=np.uint8),),
        dtype=np.uint8,
    ),
    "life": Workload(
        life,
        lambda cells: life_in(np.concatenate, cells).view(np.uint8),
        shapes={"small": [(71, 133)], "cpu": [(3989, 5003)]},
        cost=lambda x: Work(2 * prod(x), 3 * prod(x)),
        draw=lambda rng, x: (rng.integers(2, size=x, dtype=np.uint8),),
        dtype=np.uint8,
    ),
    "warp": Workload(
        warp,
        partial(warp_in, np, lambda x: x.astype(np.intp)),
        shapes={
            "small": [(41, 53), (37, 43), (37, 43)],
            "cpu": [(1213, 1621), (1081, 1443), (1081, 1443)],
        },
        cost=lambda image, ys, _: Work(4 * (prod(image) + 3 * prod(ys)), 13 * prod(ys)),
        draw=_draw_lens,
        tolerance=1e-3,  # PyTorch takes places from -1 to 1, which rounds them.
        batch={1: 0, 2: 0},
    ),
    "variation-vjp": Workload(
        vd.vjp(vd.kernel(lambda images: variation_in(vd, images)), 0),
        _variation_vjp,
        shapes={"small": [(3, 19, 37), (3,)], "cpu": [(27, 321, 481), (27,)]},
        cost=lambda x, _: Work(4 * 2 * prod(x), 13 * prod(x)),
        draw=uniform,
        batch={0: 0, 1: 0},
    ),
}
