"""The programs in vecdsl and in NumPy. A function `*_in` serves several libraries."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

import vecdsl as vd
from benchmarks.workload import Array, Function, Shape, Work, Workload, normal, uniform
from vecdsl import Tensor

# Linear sRGB to XYZ, as shares of the white of daylight.
TO_XYZ = [[0.43395, 0.37621, 0.18984], [0.21267, 0.71516, 0.07217], [0.01776, 0.10948, 0.87276]]
KNEE = 6 / 29
# Gravity, and the time step over the width of a cell.
GRAVITY, RATIO = 9.81, 0.1
SIDE = 8
# The orthonormal cosine transform: frequency by place.
COSINES = np.cos(np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) * np.pi / SIDE)
COSINES = (COSINES / np.linalg.norm(COSINES, axis=1, keepdims=True)).astype(np.float32)


def cielab_in(library: Any, rgb: Any, power: Function = pow) -> Any:
    linear = library.where(rgb > 0.04045, power((rgb + 0.055) / 1.055, 2.4), rgb / 12.92)
    red, green, blue = (linear[:, :, c] for c in range(3))
    curve = lambda t: library.where(t > KNEE**3, power(t, 1 / 3), t / (3 * KNEE**2) + 4 / 29)
    x, y, z = (curve(r * red + g * green + b * blue) for r, g, b in TO_XYZ)
    return library.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 2)


def cielab_by_logarithms_in(library: Any, rgb: Any) -> Any:
    return cielab_in(library, rgb, lambda x, n: library.exp(n * library.log(x)))


@vd.kernel
def cielab(rgb: Tensor) -> Tensor:
    """An interleaved sRGB image in the colour space L*a*b*."""
    return cielab_in(vd, rgb)


@vd.kernel
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """The gated activation in a transformer's feed-forward block."""
    return gate * vd.sigmoid(gate) * up


def swiglu_vjp_by(sigmoid: Function, gate: Any, up: Any, dy: Any) -> tuple[Any, Any]:
    s = sigmoid(gate)
    silu = gate * s
    return dy * up * (s + silu * (1 - s)), dy * silu


def _sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@vd.kernel
def spectral_shape(power: Tensor, frequencies: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The centroid, the spread and the flatness of each frame of a spectrogram."""
    total = power.sum(1)
    centroid = (power * frequencies).sum(1) / total
    spread = vd.sqrt((power * (frequencies - centroid[:, None]) ** 2).sum(1) / total)
    return centroid, spread, vd.exp(vd.log(power).mean(1)) / power.mean(1)


def spectral_shape_in(library: Any, power: Any, frequencies: Any) -> tuple[Any, Any, Any]:
    total = library.sum(power, 1)
    centroid = library.sum(power * frequencies, 1) / total
    spread = library.sqrt(library.sum(power * (frequencies - centroid[:, None]) ** 2, 1) / total)
    return centroid, spread, _flatness_in(library, power, total)


def spectral_shape_by_products_in(library: Any, power: Any, f: Any) -> tuple[Any, Any, Any]:
    """One product gives the first three moments."""
    moments = power @ library.stack([library.ones_like(f), f, f * f], 1)
    total = moments[:, 0]
    centroid = moments[:, 1] / total
    spread = library.sqrt(moments[:, 2] / total - centroid * centroid)
    return centroid, spread, _flatness_in(library, power, total)


def _flatness_in(library: Any, power: Any, total: Any) -> Any:
    return library.exp(library.mean(library.log(power), 1)) * power.shape[1] / total


def _draw_spectra(rng: np.random.Generator, power: Shape, bins: Shape) -> tuple[Array, ...]:
    return np.exp(*normal(rng, power)), np.linspace(0, 8000, *bins, dtype=np.float32)


@vd.kernel
def dice(logits: Tensor, masks: Tensor) -> Tensor:
    """The soft Dice loss of each class, over a batch of segmentations. Classes are axis 1."""
    p, axes = vd.sigmoid(logits), (0, 2, 3)
    return 1 - (2 * (p * masks).sum(axes) + 1) / (p.sum(axes) + masks.sum(axes) + 1)


def _dice_sums_in(library: Any, p: Any, masks: Any) -> tuple[Any, Any]:
    total = lambda x: library.sum(library.sum(x, (2, 3)), 0)
    return 2 * total(p * masks) + 1, total(p) + total(masks) + 1


def dice_in(library: Any, p: Any, masks: Any) -> Any:
    shared, both = _dice_sums_in(library, p, masks)
    return 1 - shared / both


def dice_vjp_in(library: Any, sigmoid: Function, logits: Any, masks: Any, dy: Any) -> Any:
    p = sigmoid(logits)
    shared, both = _dice_sums_in(library, p, masks)
    level, slope = dy * shared / (both * both), 2 * dy / both
    return p * (1 - p) * (level[:, None, None] - slope[:, None, None] * masks)


def _draw_masks(rng: np.random.Generator, x: Shape, masks: Shape, dy: Shape) -> tuple[Array, ...]:
    return *normal(rng, x), (rng.random(masks) < 0.2).astype(np.float32), *normal(rng, dy)


def flux(depth: Any, along: Any, across: Any) -> tuple[Any, Any, Any]:
    """The flow of water along an axis, and of its momenta along and across that axis."""
    speed = along / depth
    return along, along * speed + GRAVITY / 2 * depth * depth, across * speed


def lax_friedrichs(at: Function) -> tuple[Any, ...]:
    """`at(a, b)` gives a neighbour's depth and its momenta along axes 0 and 1."""
    north, south, west, east = at(-1, 0), at(1, 0), at(0, -1), at(0, 1)
    swap = lambda cell: (cell[0], cell[2], cell[1])
    flows = flux(*north), flux(*south), swap(flux(*swap(west))), swap(flux(*swap(east)))
    return tuple(
        0.25 * (n + s + w + e) - RATIO / 2 * (fs - fn + fe - fw)
        for n, s, w, e, fn, fs, fw, fe in zip(north, south, west, east, *flows, strict=True)
    )


@vd.kernel
def shallow_water(h: Tensor, hu: Tensor, hv: Tensor) -> tuple[Tensor, ...]:
    """A Lax-Friedrichs step of depth and momentum, on a periodic grid."""
    fields = [vd.extend(each, "wrap") for each in (h, hu, hv)]

    @vd.func(h.shape)
    def after(i: Tensor, j: Tensor) -> tuple[Tensor, ...]:
        return lax_friedrichs(lambda a, b: [each[i + a, j + b] for each in fields])

    return after


def water_step(fields: Sequence[Any]) -> tuple[Any, ...]:
    """The fields have a border of one cell. Each flux is computed once."""
    h, hu, hv = fields
    down = flux(h[:, 1:-1], hu[:, 1:-1], hv[:, 1:-1])
    water, along, across = flux(h[1:-1], hv[1:-1], hu[1:-1])
    return tuple(
        0.25 * (q[:-2, 1:-1] + q[2:, 1:-1] + q[1:-1, :-2] + q[1:-1, 2:])
        - RATIO / 2 * (f[2:] - f[:-2] + g[:, 2:] - g[:, :-2])
        for q, f, g in zip(fields, down, (water, across, along), strict=True)
    )


def water_step_by_rolls_in(library: Any, *fields: Any) -> tuple[Any, ...]:
    roll = lambda q, a, b: library.roll(q, -a, 0) if a else library.roll(q, -b, 1)
    return lax_friedrichs(lambda a, b: [roll(q, a, b) for q in fields])


def _draw_water(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    h, hu, hv = uniform(rng, *shapes)
    return 1 + h, hu - 0.5, hv - 0.5


@vd.kernel
def block_dct(image: Tensor, steps: Tensor) -> Tensor:
    """The cosine transform of each 8x8 block, in units of a codec's quantization steps."""
    height, width = image.shape
    blocks = image.reshape(height // SIDE, SIDE, width // SIDE, SIDE).transpose(0, 2, 1, 3)
    cosines = vd.asarray(COSINES)
    return cosines @ blocks @ cosines.T / steps


def blocks_in(library: Any, image: Any) -> Any:
    shape = image.shape[0] // SIDE, SIDE, image.shape[1] // SIDE, SIDE
    return library.swapaxes(library.reshape(image, shape), 1, 2)


def block_dct_in(library: Any, cosines: Any, image: Any, steps: Any) -> Any:
    """Down whole strips of blocks, and then along the blocks' rows."""
    strips = cosines @ library.reshape(image, (-1, SIDE, image.shape[1]))
    both = library.reshape(strips, (-1, SIDE)) @ library.swapaxes(cosines, 0, 1)
    return blocks_in(library, library.reshape(both, image.shape)) / steps


def block_dct_by_one_product_in(library: Any, cosines: Any, image: Any, steps: Any) -> Any:
    """A block is a vector of 64."""
    blocks, size = blocks_in(library, image), SIDE * SIDE
    basis = library.reshape(library.einsum("ui,vj->ijuv", cosines, cosines) / steps, (size, size))
    return library.reshape(library.reshape(blocks, (-1, size)) @ basis, blocks.shape)


def _draw_picture(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    image, steps = uniform(rng, *shapes)
    return 255 * image - 128, 10 + 90 * steps


@vd.kernel
def up_convolution(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
    """A U-Net's 2x2 transposed convolution of stride 2, with bias and ReLU. Channels are last."""
    batch, height, width, channels = x.shape

    @vd.func((batch, 2 * height, 2 * width, w.shape[3]))
    def y(n: Tensor, i: Tensor, j: Tensor, f: Tensor) -> Tensor:
        total = vd.sum(channels, lambda c: x[n, i // 2, j // 2, c] * w[i % 2, j % 2, c, f])
        return vd.maximum(total + bias[f], 0)

    return y


def up_convolution_in(library: Any, relu: Function, x: Any, w: Any, bias: Any) -> Any:
    """One product, and then each pixel's four results go to their places."""
    batch, height, width, channels = x.shape
    matrix = library.swapaxes(library.reshape(w, (4, channels, -1)), 0, 1)
    product = library.reshape(x, (-1, channels)) @ library.reshape(matrix, (channels, -1))
    rows = library.swapaxes(library.reshape(product, (batch * height, width, 2, -1)), 1, 2)
    return relu(library.reshape(rows, (batch, 2 * height, 2 * width, -1)) + bias)


@vd.kernel
def volume_rendering(density: Tensor, gaps: Tensor, colours: Tensor) -> Tensor:
    """The colour of each ray of a radiance field, from its samples, front to back."""
    opacity = 1 - vd.exp(-density * gaps)

    @vd.recurrence(density.shape, density.dtype, over="s")
    def light(light: Tensor, ray: Tensor, s: Tensor) -> Tensor:
        return vd.where(s > 0, light[ray, s - 1] * (1 - opacity[ray, s - 1]), 1)

    return ((light * opacity)[:, :, None] * colours).sum(1)


def ray_weights_in(library: Any, density: Any, gaps: Any) -> Any:
    """The running product of exponentials is the exponential of a running sum."""
    depth = density * gaps
    return library.exp(depth - library.cumsum(depth, 1)) * (1 - library.exp(-depth))


def volume_rendering_in(library: Any, density: Any, gaps: Any, colours: Any) -> Any:
    return (ray_weights_in(library, density, gaps)[:, None] @ colours)[:, 0]


def volume_rendering_by_sums_in(library: Any, density: Any, gaps: Any, colours: Any) -> Any:
    weights = ray_weights_in(library, density, gaps)
    return library.stack([library.sum(weights * colours[:, :, c], 1) for c in range(3)], 1)


def _draw_rays(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    density, gaps, colours = uniform(rng, *shapes)
    return 4 * density, (0.5 + gaps) * (2 / gaps.shape[1]), colours


@vd.kernel
def link_scores(entities: Tensor, relations: Tensor, triples: Tensor) -> Tensor:
    """The DistMult score of each head, relation and tail in a knowledge graph."""
    return (entities[triples[:, 0]] * relations[triples[:, 1]] * entities[triples[:, 2]]).sum(1)


def link_scores_in(library: Any, pick: Function, entities: Any, relations: Any, ids: Any) -> Any:
    """`pick` gathers along the first axis."""
    head, relation, tail = (
        pick(x, ids[:, k]) for k, x in enumerate([entities, relations, entities])
    )
    return library.sum(head * relation * tail, 1)


def _draw_graph(rng: np.random.Generator, *shapes: Shape) -> tuple[Array, ...]:
    entities, relations = normal(rng, *shapes[:2])
    counts = [len(entities), len(relations), len(entities)]
    return entities, relations, rng.integers(0, counts, shapes[2], np.int32)


WORKLOADS = {
    "cielab": Workload(
        cielab,
        partial(cielab_in, np),
        shapes={"small": [(37, 53, 3)], "cpu": [(563, 751, 3)]},
        cost=lambda rgb: Work(4 * 2 * prod(rgb), 16 * prod(rgb)),
        draw=uniform,
    ),
    "swiglu-vjp": Workload(
        vd.vjp(swiglu),
        partial(swiglu_vjp_by, _sigmoid),
        shapes={"small": [(37, 53)] * 3, "cpu": [(901, 1376)] * 3},
        cost=lambda x, *_: Work(4 * 5 * prod(x), 10 * prod(x)),
        batch={0: 0, 1: 0, 2: 0},
    ),
    "spectral-shape": Workload(
        spectral_shape,
        partial(spectral_shape_in, np),
        shapes={"small": [(37, 53), (53,)], "cpu": [(12003, 201), (201,)]},
        cost=lambda x, _: Work(4 * (prod(x) + 3 * x[0]), 9 * prod(x)),
        draw=_draw_spectra,
    ),
    "dice-vjp": Workload(
        vd.vjp(dice, wrt=0),
        partial(dice_vjp_in, np, _sigmoid),
        shapes={
            "small": [(3, 5, 13, 19), (3, 5, 13, 19), (5,)],
            "cpu": [(7, 6, 181, 217), (7, 6, 181, 217), (6,)],
        },
        cost=lambda x, *_: Work(4 * 3 * prod(x), 12 * prod(x)),
        draw=_draw_masks,
        tolerance=1e-4,
        batch={0: 0, 1: 0},
    ),
    "shallow-water": Workload(
        shallow_water,
        lambda *fields: water_step([np.pad(each, 1, "wrap") for each in fields]),
        shapes={"small": [(37, 53)] * 3, "cpu": [(851, 1103)] * 3},
        cost=lambda h, *_: Work(4 * 6 * prod(h), 37 * prod(h)),
        draw=_draw_water,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "block-dct": Workload(
        block_dct,
        partial(block_dct_in, np, COSINES),
        shapes={"small": [(40, 56), (SIDE, SIDE)], "cpu": [(1320, 1976), (SIDE, SIDE)]},
        cost=lambda image, _: Work(4 * 2 * prod(image), (4 * SIDE + 1) * prod(image)),
        draw=_draw_picture,
    ),
    "up-convolution": Workload(
        up_convolution,
        partial(up_convolution_in, np, lambda x: np.maximum(x, 0, out=x)),
        shapes={
            "small": [(2, 7, 11, 10), (2, 2, 10, 19), (19,)],
            "cpu": [(5, 45, 61, 96), (2, 2, 96, 48), (48,)],
        },
        cost=lambda x, w, _: Work(
            4 * (prod(x) + prod(w) + 4 * prod(x[:3]) * w[3]), 2 * prod(x[:3]) * prod(w)
        ),
    ),
    "volume-rendering": Workload(
        volume_rendering,
        partial(volume_rendering_in, np),
        shapes={
            "small": [(37, 21), (37, 21), (37, 21, 3)],
            "cpu": [(10001, 96), (10001, 96), (10001, 96, 3)],
        },
        cost=lambda x, *_: Work(4 * (5 * prod(x) + 3 * x[0]), 11 * prod(x)),
        draw=_draw_rays,
        batch={0: 0, 1: 0, 2: 0},
    ),
    "link-scores": Workload(
        link_scores,
        partial(link_scores_in, np, partial(np.take, axis=0)),
        shapes={
            "small": [(53, 19), (7, 19), (131, 3)],
            "cpu": [(14541, 100), (237, 100), (70001, 3)],
        },
        cost=lambda e, r, ids: Work(4 * (prod(e) + prod(r) + 4 * ids[0]), 3 * ids[0] * e[1]),
        draw=_draw_graph,
        batch={2: 0},
    ),
}
