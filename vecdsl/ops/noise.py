"""Dropout, from the counter-based generator Philox-4x32-10.

A number is a function of the seed and of its place alone. So every schedule and target draws the
same ones, and a gradient draws them again instead of storing a mask. They are the numbers of
`tf.random.stateless_uniform`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops import options
from vecdsl.ops.axes import require_shape, stretched
from vecdsl.ops.calling import op_with
from vecdsl.ops.options import Size, refuse

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
# Under this key TensorFlow scrambles a seed into the key and the upper half of the counter.
_SEEDING_KEY = 0x3EC8F720, 0x02461E29
_FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


@op_with(order=["x", "rate", "noise_shape", "seed"])
def dropout(
    x: Tensor,
    seed: Tensor | None = None,
    *,
    rate: float,
    noise_shape: Sequence[Size | None] | None = None,
) -> Tensor:
    """`x` with a share `rate` of its elements set to 0, and the others divided by `1 - rate`.

    `seed`, an integer or a pair of them, decides which: give another one at each step. Elements
    share their fate along the axes on which `noise_shape` is 1. None there is the size of `x`.
    """
    options.require_floats(x=x)
    if not isinstance(rate, int | float) or not 0 <= rate < 1:
        refuse("rate", "a number that is at least 0 and less than 1", rate)
    if seed is None:
        refuse("seed", "an integer or a pair of them, since a kernel keeps no state", seed)
    shape = x.shape if noise_shape is None else _noise_shape(x, options.several(noise_shape))
    noise = _uniform(shape, _seeds(seed), x.dtype)
    if noise_shape is not None:
        noise = stretched(noise, x.shape, "`noise_shape` must broadcast to the shape of `x`.")
    return vd.where(noise >= rate, x / (1 - rate), 0)


def _noise_shape(x: Tensor, given: Sequence[Size | None]) -> list[Size]:
    vd.require(len(given) <= x.ndim, "`noise_shape` cannot have more axes than `x`.")
    pairs = zip(given, x.shape[x.ndim - len(given) :], strict=True)
    shape = [own if n is None else options.size("noise_shape", n) for n, own in pairs]
    for n in shape:
        vd.require(n >= 0, "`noise_shape` cannot have a negative size.")
    return shape


def _seeds(seed: Tensor) -> tuple[Tensor, Tensor]:
    options.require_integers(seed=seed)
    if not seed.ndim:
        return seed, vd.asarray(0)
    require_shape("seed", seed, [2], "two elements, or be a scalar")
    return seed[0], seed[1]


def _uniform(shape: Sequence[Size], seeds: Sequence[Tensor], dtype: np.dtype[Any]) -> Tensor:
    """Floats from 0 up to 1. Each counter gives four words, and a float64 takes two."""
    words = [word for seed in seeds for word in _halves(seed)]
    mixed = vd.func((), lambda: _philox(words, list(map(np.uint32, _SEEDING_KEY))), name="key")
    bits = _FRACTION_BITS[dtype.name]

    def fractions(counter: Any) -> tuple[Tensor, ...]:
        drawn = _philox([*_halves(counter), *mixed[2:]], mixed[:2])
        if bits > 32:
            wide = [word.astype(np.uint64) for word in drawn]
            drawn = wide[0] << 32 | wide[1], wide[2] << 32 | wide[3]
        signed = np.int64 if bits > 32 else np.int32
        return tuple((w & (2**bits - 1)).astype(signed).astype(dtype) * 2.0**-bits for w in drawn)

    count, each = math.prod(shape), 2 if bits > 32 else 4
    blocks = vd.stack(vd.func((count + each - 1) // each, fractions), axis=1)

    def noise(*i: Any) -> Tensor:
        place = 0
        for at, n in zip(i, shape, strict=True):
            place = place * n + at
        return blocks[place // each, place % each]

    return vd.func(tuple(shape), noise)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """The low word and the high word of 64 bits."""
    wide = x.astype(np.uint64)
    return wide.astype(np.uint32), (wide >> 32).astype(np.uint32)


def _philox(counter: Sequence[Tensor], key: Sequence[Any]) -> tuple[Tensor, ...]:
    a, b, c, d = counter
    for turn in range(_ROUNDS):
        keys = [
            vd.asarray(k) + turn * step % 2**32 for k, step in zip(key, _KEY_STEPS, strict=True)
        ]
        low_a, high_a = _halves(a.astype(np.uint64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(c.astype(np.uint64) * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ keys[0], low_c, high_a ^ d ^ keys[1], low_a
    return a, b, c, d
