"""Compare a kernel's gradient with finite differences."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from vecdsl.errors import concise, failed_check
from vecdsl.jit.arguments import Array, cleaned, resident
from vecdsl.jit.checking import compare
from vecdsl.jit.constants import frozen
from vecdsl.jit.gradients import vjp
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.targets import target_for, views_among
from vecdsl.lang.dtypes import FLOAT64, is_float
from vecdsl.lang.expr import walk
from vecdsl.lang.stages import Algorithm, expressions

_MOST_ELEMENTS, _DIRECTIONS = 256, 4


@concise
def check_grad(
    kernel: Kernel,
    /,
    *arguments: Any,
    rtol: float | None = None,
    step: float | None = None,
    **keywords: Any,
) -> None:
    """Raise `AssertionError`, naming the worst element, unless `vjp(kernel)` agrees with slopes.

    Float arguments are widened to float64, and each element moves by `step` times its array's
    typical size. Of an array with over 256 elements, a sample is moved, and then all at once.
    By default `rtol` and `step` suit the narrowest float that the kernel rounds to.
    """
    vjp(kernel)  # This refuses what is no kernel.
    arguments, keywords = kernel._definition.bind(arguments, keywords)
    kernel = kernel.on(target_for(kernel._target, views_among(resident(arguments))))
    slopes = _Slopes(kernel, list(cleaned(arguments)), keywords)
    rtol = rtol or max(1e-5, 4 * slopes.precision**0.5)
    gradient = vjp(kernel, slopes.floats or None)
    derived = gradient(*slopes.inputs, *slopes.weights, **keywords)
    for at, got in zip(slopes.floats, derived, strict=True):
        x = np.asarray(slopes.inputs[at])
        sizes = np.abs(x[np.isfinite(x) & (x != 0)])
        h = (step or slopes.precision**0.375) * (float(np.median(sizes)) if sizes.size else 1)
        subject = f"the gradient of argument {at} of {kernel._definition.name}"
        # Beside a result that is not finite, a cotangent of 0 may make a NaN.
        known = np.isfinite(x) & (slopes.is_finite | ~np.isnan(got))
        if np.isfinite(x).any() and not known.any():
            raise failed_check(f"{subject} is all NaN. Check it where results are finite.")
        got = np.where(known, got, 0)
        want, slack = got.copy(), np.zeros(x.shape)
        for index in [each for each in _sample(x, slopes.random) if known[each]]:
            want[index], slack[index] = slopes.of_element(at, index, h)
        typical = float(np.mean(np.abs(want[np.isfinite(want)]))) if np.isfinite(want).any() else 0
        with np.errstate(invalid="ignore"):
            excess = np.abs(got - want) - slack - rtol * (np.abs(want) + typical)
        compare(subject, got, want, np.where(np.isnan(excess), np.inf, np.maximum(excess, 0)))
        sampled = slack != 0
        signal, doubt = np.linalg.norm(got[sampled]), np.linalg.norm(slack)
        is_vague = slopes.rounds and 0 < signal < doubt
        if x.size > _MOST_ELEMENTS:
            # One element near a kink spoils a direction, but not all of them.
            moves = (known * slopes.random.uniform(-1, 1, x.shape) for _ in range(_DIRECTIONS))
            found = [(float(np.vdot(got, move)), *slopes.along(at, move, h)) for move in moves]
            room = min(100 * rtol, 0.1) * float(np.linalg.norm(got))
            if not any(abs(ours - theirs) <= room + noise for ours, theirs, noise in found):
                ours, theirs, _ = found[0]
                message = f"gives the slope {ours} in a random direction, expected {theirs}."
                raise failed_check(f"{subject} {message}")
            is_vague &= all(abs(ours) < noise for ours, _, noise in found)
        if is_vague:
            message = "is lost in the rounding of the results. Use smaller arrays or wider floats."
            raise failed_check(f"{subject} {message}")


class _Slopes:
    """Of a sum of the kernel's float results with random `weights`."""

    def __init__(self, kernel: Kernel, inputs: list[Any], keywords: dict[str, Any]) -> None:
        self._kernel, self._keywords, self.inputs = kernel, keywords, inputs
        self.random = random = np.random.default_rng(0)
        self.floats = [
            at for at, x in enumerate(inputs) if x is not None and is_float(np.asarray(x).dtype)
        ]
        for at in self.floats:
            if isinstance(inputs[at], np.ndarray):
                inputs[at] = inputs[at].astype(FLOAT64, order="C")
        results = self._results(inputs)
        self.is_finite = all(np.isfinite(y).all() for y in results)
        self.weights = [
            np.isfinite(y) * random.uniform(0.5, 1.5, y.shape) * random.choice([-1, 1], y.shape)
            for y in results
        ]
        self.precision = _precision(kernel._definition.algorithm(inputs, frozen(keywords)))
        self.rounds = self.precision > np.finfo(FLOAT64).eps

    def of_element(self, at: int, index: tuple[Any, ...], h: float) -> tuple[float, float]:
        """An element too small for the step `h`, as near the pole of a log, takes a shorter one."""
        x = np.asarray(self.inputs[at])
        move = np.zeros(x.shape)
        move[index] = 1
        steps = [h, *[abs(x[index]) * self.precision**0.375] * bool(0 < abs(x[index]) < 1e3 * h)]
        found = [self.along(at, move, each) for each in steps]
        return min(found, key=lambda each: each[1] if np.isfinite(each[1]) else np.inf)

    def along(self, at: int, move: Array, h: float) -> tuple[float, float]:
        """The slope in the direction `move`, and how far rounding and curvature may put it off."""
        (near, noise), (far, _) = (self._change(at, move * (h * n)) for n in (1, 2))
        slack = (noise + abs(far / 2 - near)) / h
        return near / h, slack

    def _change(self, at: int, move: Array) -> tuple[float, float]:
        x = self.inputs[at]
        moved = [np.asarray(x + move), np.asarray(x - move)]
        values = [each if isinstance(x, np.ndarray) else float(each) for each in moved]
        ends = [self._results([*self.inputs[:at], v, *self.inputs[at + 1 :]]) for v in values]
        change = noise = 0.0
        for w, above, below in zip(self.weights, *ends, strict=True):
            differs = (w != 0) & (above != below)
            change += float(np.sum(w[differs] * (above[differs] - below[differs])))
            noise += float(np.linalg.norm(above[differs]))
            noise += float(np.median(np.abs(above[w != 0]))) if w.any() else 0
        return change / 2, 4 * self.precision * noise

    def _results(self, inputs: list[Any]) -> list[Array]:
        found = self._kernel(*inputs, **self._keywords)
        results = found if isinstance(found, tuple) else [found]
        return [y.astype(FLOAT64) for y in results if is_float(y.dtype)]


def _precision(algorithm: Algorithm) -> float:
    """The spacing of the narrowest float that a float is rounded to."""
    casts = [e for e in walk(expressions(algorithm)) if e.op == "cast" and is_float(e.dtype)]
    dtypes = [e.dtype for e in casts if is_float(e.args[0].dtype)]
    return max(float(np.spacing(each.type(1))) for each in (FLOAT64, *dtypes))


def _sample(x: Array, random: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """Every element, or the first, the last and some others."""
    chosen = random.choice(x.size, min(x.size, _MOST_ELEMENTS), replace=False)
    for flat in {*chosen, *([0, x.size - 1] if x.size else [])}:
        yield np.unravel_index(flat, x.shape)
