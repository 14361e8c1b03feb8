"""Derived gradients agree with finite differences, with their transposes and with their code."""

from collections import Counter
from dataclasses import replace

import ml_dtypes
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


def _topics(case):
    how = "directives" if case.directives else "automatic" if case.steering is None else "steered"
    return {case.dtype, how, case.target}


def test_gradients_of_every_float_type_are_right_under_each_kind_of_schedule():
    wanted = {*FLOATS, *HALVES, "directives", "automatic", "steered", "cpu", "cuda-emulator"}
    verdicts = Counter()
    with Worker() as worker:
        for number in range(1000):
            case = draw_trial(0, number, ["varied-gradient", "gpu-varied-gradient"])[1]
            if _topics(case) & wanted and len(case.program.source) <= _LONGEST:
                verdict = worker.verdict_of(case)
                verdicts[verdict.kind] += 1
                assert verdict.kind not in FAILURES, f"{verdict.details}\n{case.script}"
                wanted -= _topics(case) if verdict.kind == "accepted" else set()
            if not wanted:
                break
    assert not wanted
    assert verdicts["accepted"] >= verdicts.total() / 2, verdicts


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("factor", [0, 0.5, np.nan])
def test_one_wrong_element_of_a_narrow_gradient_is_found_beside_a_kink(dtype, factor):
    def compiled(gradient, args):
        def faulty(*given, **options):
            (found,) = gradient(*given, **options)
            found[np.abs(found).argmax()] *= factor
            return (found,)

        return faulty

    kinked, args = vd.kernel(lambda x: abs(x) + x * x), [np.append(slopes.reals(0, 50), 1e-9)]
    narrow.check(kinked, kinked, [args[0][:-1]], (0,), dtype, slopes.called)
    with pytest.raises(AssertionError, match="with room for"):
        narrow.check(kinked, kinked, args, (0,), dtype, compiled)


def test_a_rule_that_is_slightly_wrong_only_in_float32_is_found():
    square = _square_with(lambda x, dy: (2.0001 if x.dtype == np.float32 else 2) * x * dy)
    with pytest.raises(AssertionError, match="with room for"):
        narrow.check(square, square, [slopes.reals(0, 50)], (0,), np.float32, slopes.called)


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
