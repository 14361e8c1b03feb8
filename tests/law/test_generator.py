"""The generator keeps its promises, without which a failure of the law would prove nothing."""

import random
from dataclasses import replace

import numpy as np
from hypothesis import given

from law.algorithms import draw_program
from law.cases import plain_function
from law.strategies import programs, seeded
from law.terms import FLOATS, HALVES, INTEGERS, dtype_of
from vecdsl.errors import BoundsError
from vecdsl.lang.expr import TRUE
from vecdsl.lang.reference import interpret
from vecdsl.lang.tracing import trace
from vecdsl.lang.verify import verify


def without_guards(algorithm):
    stages = [
        replace(stage, reduction=replace(stage.reduction, guard=TRUE))
        if getattr(stage, "reduction", None)
        else stage
        for stage in algorithm.stages
    ]
    return replace(algorithm, stages=tuple(stages))


def check_program(program):
    function, args = plain_function(program)
    algorithm = trace(function, args)
    verify(algorithm)
    try:
        results = interpret(algorithm, args)
    except BoundsError:
        if program.in_range:
            raise
        return
    # The interpreter runs only the loops that are needed, so a sound guard changes nothing.
    unguarded = interpret(without_guards(algorithm), args)
    for result, again, output in zip(results, unguarded, program.outputs, strict=True):
        assert result.shape == tuple(extent.value for extent in output.shape)
        assert result.dtype == dtype_of(output.dtype)
        assert result.tobytes() == again.tobytes()
        values = result.astype(np.float64)
        values = values[~np.isnan(values)]
        assert np.all(values == np.rint(values))
        assert np.all(abs(values) <= float(output.bound))


@seeded(120)
@given(programs)
def test_programs_are_in_range_and_exact(program):
    check_program(program)


def test_every_construct_is_drawn():
    drawn = [draw_program(random.Random(seed)) for seed in range(400)]
    features = {feature for program in drawn for feature in program.features}
    assert features >= {
        *("func", "shapeless", "tuple", "inner func", "whole", "several outputs"),
        *("shift", "stride", "reverse", "divide", "modulo", "window", "gather"),
        *("constant", "edge", "wrap", "reflect", "symmetric"),
        *("guard", "where on an index", "where on data"),
        *(f"vd.{kind}" for kind in ("sum", "prod", "mean", "max", "min", "any", "all")),
        *("vd.argmax", "vd.argmin", "ragged range", "range from data", "nested reduction"),
        *("fold", "until", "recurrence", "reverse recurrence", "lexicographic"),
        *("reduction over a recurrence", "func in a recurrence"),
        *("function", "halves", "saturation", "square", "logic"),
        *(f"scatter {combiner}" for combiner in ("add", "max", "min", "set")),
    }
    assert 0.8 < np.mean([program.in_range for program in drawn]) < 0.97


def test_every_type_is_read_and_returned():
    drawn = [draw_program(random.Random(seed)) for seed in range(400)]
    read = {each.tensor.dtype for program in drawn for each in program.arguments if each.tensor}
    returned = {output.dtype for program in drawn for output in program.outputs}
    assert read == returned == {"bool", *INTEGERS, *HALVES, *FLOATS}
