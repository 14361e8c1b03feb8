"""Check a float64 kernel's gradient: against finite differences, its transpose and its code."""

import numpy as np

import vecdsl as vd
from law import machines, steps
from law.arrays import guarded

_STEPS = (1e-6, 1e-5, 1e-7)


class RoughError(Exception):
    """Finite differences disagree with each other, so they say nothing of the gradient."""


def reals(seed, shape):
    return np.asarray(np.random.default_rng(seed).uniform(-1.5, 1.5, shape))


def _floats(found):
    return [y for y in (found if isinstance(found, tuple) else [found]) if y.dtype == np.float64]


def _like(values, seed):
    return [reals((seed, at), np.shape(each)) for at, each in enumerate(values)]


def _dot(left, right):
    return sum(float(np.sum(a * b)) for a, b in zip(left, right, strict=True))


def _size(left, right):
    return 1 + _dot(map(np.abs, left), map(np.abs, right))


def _moved(args, at, move):
    value = args[at] + move
    value = float(value) if type(args[at]) is float else np.asarray(value)
    return [*args[:at], value, *args[at + 1 :]]


def check_slopes(kernel, args, wrt, cotangents, gradients):
    """Each of `gradients` gives the slope of `kernel.reference` in a random direction."""
    for at, gradient, move in zip(wrt, gradients, _like(gradients, 2), strict=True):
        assert gradient.shape == np.shape(args[at]), f"the gradient of argument {at} is misshapen"
        assert np.isfinite(gradient).all(), f"d_{kernel.__name__} is not finite for argument {at}"
        slope, slopes = _dot([gradient], [move]), []
        for step in _STEPS:
            above, below = (
                _floats(kernel.reference(*_moved(args, at, h * move))) for h in (step, -step)
            )
            slopes.append(_dot(cotangents, map(np.subtract, above, below)) / (2 * step))
            room = 1e-7 * _size([gradient], [move]) + 1e-15 * _size(cotangents, above) / step
            if abs(slope - slopes[-1]) <= room:
                break
        else:
            if np.ptp(slopes) > abs(slope - slopes[0]) / 10:
                raise RoughError(f"{slopes} for argument {at} of {kernel.__name__}")
            message = f"d_{kernel.__name__} has the slope {slope} for argument {at}"
            raise AssertionError(f"{message}, and finite differences give {slopes}")


def _compare(found, want):
    for got, each in zip(found, want, strict=True):
        room = 1e-9 * (1 + np.abs(each).max(initial=0))
        np.testing.assert_allclose(got, each, rtol=0, atol=room, strict=True)


def check_code(code, args, want, compare=_compare):
    compare(code(*args), want)
    for side in ("start", "end"):
        out = tuple(guarded(np.full(each.shape, np.nan, each.dtype), side) for each in want)
        code(*[guarded(each, side) for each in args], out=out)
        compare(out, want)


def check_first_order(kernel, args, wrt, compiled=None):
    """`compiled(gradient, args)` gives the callable to compare with `gradient.reference`."""
    cotangents = _like(_floats(kernel.reference(*args)), 1)
    gradient, given = vd.vjp(kernel, wrt), [*args, *cotangents]
    want = gradient.reference(*given)
    check_slopes(kernel, args, wrt, cotangents, want)
    if compiled:
        check_code(compiled(gradient, given), given, want)


def check_second_order(kernel, args, wrt, compiled=None):
    """The vjp is linear in the cotangents u, so its own vjp gives J v, and <J v, u> = <v, J'u>."""
    u = _like(_floats(kernel.reference(*args)), 1)
    gradient, given = vd.vjp(kernel, wrt), [*args, *u]
    pulled = gradient.reference(*given)
    v, positions = _like(pulled, 3), (*wrt, *range(len(args), len(given)))
    second = vd.vjp(gradient, positions)
    found = second.reference(*given, *v)
    pushed = found[len(wrt) :]
    left, right = _dot(pushed, u), _dot(v, pulled)
    assert abs(left - right) <= 1e-10 * _size(v, pulled), f"<J v, u> = {left}, <v, J'u> = {right}"
    check_slopes(gradient, given, wrt, v, found[: len(wrt)])
    if compiled:
        check_code(compiled(second, [*given, *v]), [*given, *v], found)


def called(kernel, args):
    return kernel


def for_any_sizes(kernel, args):
    """Arrays are passed in C order, since another layout would be compiled too."""
    specs = [vd.Spec((None,) * x.ndim, x.dtype) if isinstance(x, np.ndarray) else x for x in args]
    code = kernel.compile(*specs)
    return lambda *given, **options: code(*map(_in_c_order, given), **options)


def _in_c_order(x):
    return np.asarray(x, order="C") if isinstance(x, np.ndarray) else x


def scheduled(compiled, schedule):
    """`compiled`, under a user's `schedule`."""

    def limited(kernel, args):
        code = steps.limited(args)(compiled)(kernel.with_schedule(schedule), args)
        return steps.limited(args)(code)

    return limited


def steered(compiled, target, seed):
    """`compiled`, under a schedule that the tuner could try."""
    return lambda kernel, args: compiled(
        kernel.with_schedule(machines.steered(kernel, args, target, seed)), args
    )


def nested(kernel):
    """`kernel`, called inside another."""
    return vd.kernel(lambda *args: kernel(*args))


def with_its_vjp_as_a_rule(kernel, args):
    """`kernel`, inside another, with its derived gradient given as its own."""
    floats = tuple(at for at, x in enumerate(args) if np.asarray(x).dtype == np.float64)
    inner = nested(kernel)

    @inner.gradient
    def _(*given):
        found = dict(zip(floats, vd.vjp(kernel, floats)(*given), strict=True))
        return tuple(map(found.get, range(len(args))))

    return nested(inner)
