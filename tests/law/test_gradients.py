"""Derived gradients agree with finite differences, with their transposes and with their code."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import vecdsl as vd
from law import narrow, slopes
from law.kinds import draw_trial
from law.reads import MODES
from law.smooth import BINARY, UNARY
from law.terms import FLOATS, HALVES
from law.worker import FAILURES, Worker

CONSTRUCTS = (
    *("shapeless", "tuple", "inner func", "whole", "several outputs", "float argument"),
    *("shift", "stride", "reverse", "divide", "modulo", "window", "gather", "diagonal", *MODES),
    *("guard", "wrap", "clip", "where on an index", "where on data"),
    *(f"vd.{kind}" for kind in ("sum", "prod", "mean", "max", "min", "any", "all")),
    *("vd.argmax", "vd.argmin", "ragged range", "range from data", "nested reduction"),
    *("fold", "until", "recurrence", "reverse recurrence", "lexicographic"),
    *("reduction over a recurrence", "func in a recurrence", "fill from data"),
    *(f"scatter {combiner}" for combiner in ("add", "max", "min", "set")),
)

# Long kernels, and second derivatives for any sizes, are slow to compile: the campaign has those.
_LONGEST = 380


def _sample():
    """Short cases, each with a construct that the earlier ones lack."""
    covered, chosen = set(), []
    for number in range(3000):
        case = draw_trial(0, number, ["gradient"])[1]
        features = case.program.features.intersection(CONSTRUCTS)
        if features - covered and len(case.program.source) <= _LONGEST:
            covered |= features
            chosen.append(case if case.first == "slopes.called" else replace(case, second="None"))
    return chosen, covered


def test_gradients_of_every_construct_are_right():
    (cases, covered), verdicts = _sample(), Counter()
    assert covered == set(CONSTRUCTS)
    with Worker() as worker:
        for case in cases:
            verdict = worker.verdict_of(case)
            verdicts[verdict.kind] += 1
            report = f"{verdict.summary}\n{verdict.details}\n{case.script}"
            assert verdict.kind in ("accepted", "rough"), report
    print(verdicts)
    assert verdicts["rough"] <= len(cases) // 10, verdicts


def test_gradients_of_every_float_type_are_right_under_any_schedule():
    wanted = {(dtype, how) for dtype in (*FLOATS, *HALVES) for how in (True, False)}
    with Worker() as worker:
        for number in range(1000):
            case = draw_trial(0, number, ["varied-gradient"])[1]
            kind = case.dtype, bool(case.directives)
            if kind in wanted and len(case.program.source) <= _LONGEST:
                verdict = worker.verdict_of(case)
                assert verdict.kind not in FAILURES, f"{verdict.details}\n{case.script}"
                wanted -= {kind} if verdict.kind == "accepted" else set()
            if not wanted:
                break
    assert not wanted


@pytest.mark.parametrize("dtype, factor", [(np.float32, 1.0001), (np.float16, 1.2)])
def test_narrow_code_that_is_off_by_more_than_rounding_is_found(dtype, factor):
    def compiled(gradient, args):
        return lambda *given: tuple(factor * each for each in gradient(*given))

    square, args = vd.kernel(lambda x: x * x), [slopes.reals(0, 50)]
    narrow.check(square, square, args, (0,), dtype, slopes.called)
    with pytest.raises(AssertionError, match="rounding explains"):
        narrow.check(square, square, args, (0,), dtype, compiled)


def test_every_function_is_drawn():
    drawn = [draw_trial(0, number, ["gradient"])[1].program for number in range(500)]
    assert {feature for each in drawn for feature in each.features} >= {*UNARY, *BINARY}


def _square_with(gradient):
    square = vd.kernel(lambda x: x * x)
    square.gradient(gradient)
    return square


def test_a_slope_that_is_slightly_wrong_is_found():
    square = _square_with(lambda x, dy: 2.0001 * x * dy)
    with pytest.raises(AssertionError, match="finite differences give"):
        slopes.check_first_order(square, [slopes.reals(0, 5)], (0,))


def test_a_wrong_second_derivative_is_found():
    square = _square_with(lambda x, dy: 2 * vd.stop_gradient(x) * dy)
    slopes.check_first_order(square, [slopes.reals(0, 5)], (0,))
    with pytest.raises(AssertionError, match="finite differences give"):
        slopes.check_second_order(square, [slopes.reals(0, 5)], (0,))


def test_a_gradient_that_is_not_a_transpose_is_found():
    square = _square_with(lambda x, dy: x * (dy + vd.stop_gradient(dy)))
    with pytest.raises(AssertionError, match="<J v, u> ="):
        slopes.check_second_order(square, [slopes.reals(0, 5)], (0,))


def test_code_that_differs_from_the_reference_is_found():
    def compiled(gradient, args):
        return lambda *given: tuple(np.float64(1 + 1e-6) * each for each in gradient(*given))

    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        slopes.check_first_order(vd.kernel(lambda x: x * x), [slopes.reals(0, 5)], (0,), compiled)
