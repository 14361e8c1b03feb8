"""The JSON form round-trips, is canonical, and refuses whatever is damaged."""

import contextlib
import json
import random
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

import vecdsl as vd
from law.cases import plain_function
from law.strategies import programs, seeded
from vecdsl.lang.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT64, UINT64
from vecdsl.lang.expr import TRUE, ZERO, const, load, node, read, size, state, var
from vecdsl.lang.reference import interpret
from vecdsl.lang.runnable import measured_size
from vecdsl.lang.serialize import decode, encode, fingerprint
from vecdsl.lang.stages import (
    Algorithm,
    ArrayParameter,
    Axis,
    Constant,
    Func,
    Order,
    Output,
    Step,
    expressions,
)
from vecdsl.lang.tracing import trace

ARGUMENTS = np.arange(12, dtype=np.float32).reshape(4, 3), np.int8([2, 0, 2, 1]), 3, 0.5, None


def everything(x, ids, bins, scale, nothing):
    n, m = x.shape
    vd.require(ids.size == n, "one id for each row")
    weights = vd.asarray(np.float32([1, -2, 3]))

    @vd.recurrence((n, m), x.dtype, over="t")
    def h(h, t, j):
        inner = vd.func(m, lambda c: x[t, c] + vd.where(t > 0, h[t - 1, c], 0), name="inner")
        return vd.sum(m, lambda k: inner[k] * weights[(k + j) % 3]) * scale

    @vd.func(n)
    def best(i):
        return vd.argmax(m, lambda k: h[i, k])

    @vd.func(n)
    def halvings(i):
        step = lambda s, k: (s[0] / 2, s[1] + 1)
        return vd.fold(50, (abs(h[i, best[i]]), 0), step, until=lambda s: s[0] < 1)[1]

    return vd.scatter(bins, n, lambda i: (ids[i], halvings[i], ids[i] > 0), name="counts"), h


@pytest.fixture
def algorithm():
    return trace(everything, ARGUMENTS)


def through_text(algorithm):
    return decode(json.loads(json.dumps(encode(algorithm), allow_nan=False)))


def holding(*values, constants=()):
    stage = Func("out", (), values)
    return Algorithm("holding", (), constants, (stage,), (Output("out", 0),), False, ())


def test_round_trip(algorithm):
    again = through_text(algorithm)
    assert replace(again, constants=()) == replace(algorithm, constants=())
    assert encode(again) == encode(algorithm)
    assert fingerprint(again) == fingerprint(algorithm)


@seeded(100)
@given(programs)
def test_random_programs_round_trip(program):
    algorithm = trace(*plain_function(program))
    again = through_text(algorithm)
    assert again.stages == algorithm.stages
    assert encode(again) == encode(algorithm)


def test_version_1_is_still_read():
    text = Path(__file__).with_name("algorithm_version_1.json").read_text()
    counts, h = interpret(decode(json.loads(text)), ARGUMENTS)
    x, weights, row = ARGUMENTS[0], np.float32([[1, -2, 3], [-2, 3, 1], [3, 1, -2]]), 0
    rows = [row := (each + row) @ weights / 2 for each in x]
    halvings = [int(abs(row.max())).bit_length() for row in rows]
    np.testing.assert_array_equal(h, rows)
    assert counts.tolist() == [0, halvings[3], halvings[0] + halvings[2]]


def test_numbers_are_exact():
    odd_nan = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]
    floats = [0.0, -0.0, np.inf, -np.inf, np.nan, odd_nan, 5e-324, 0.1]
    values = [const(each, FLOAT64) for each in floats]
    values += [const(0.1, FLOAT16), const(2**64 - 1, UINT64), const(-(2**63)), TRUE]
    assert through_text(holding(*values)).stages[0].values == tuple(values)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.uint64, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_constants_round_trip(dtype, shape):
    array = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    (again,) = through_text(holding(ZERO, constants=(Constant("c", array),))).constants
    assert (again.data.dtype, again.data.shape) == (array.dtype, shape)
    assert again.data.tobytes() == array.tobytes()
    assert not again.data.flags.writeable


def test_constants_are_little_endian():
    data = encode(holding(ZERO, constants=(Constant("c", np.uint16([1, 0x0203])),)))
    assert data["constants"][0]["data"] == "AQADAg=="


def test_deep_and_doubling_expressions():
    value = const(1, FLOAT32)
    for _ in range(10_000):
        value = node("add", (value, value), FLOAT32)
    assert through_text(holding(value)).stages[0].values == (value,)


def test_fingerprint_ignores_only_lines(algorithm):
    moved = tuple(replace(stage, line="other.py:1") for stage in algorithm.stages)
    assert fingerprint(replace(algorithm, stages=moved)) == fingerprint(algorithm)
    other_weights = (Constant(algorithm.constants[0].name, np.float32([1, -2, 4])),)
    variants = [
        algorithm,
        replace(algorithm, constants=other_weights),
        replace(algorithm, outputs=algorithm.outputs[::-1]),
        replace(algorithm, requirements=()),
        *(holding(const(value, FLOAT32)) for value in (0.0, -0.0)),
        holding(const(0, FLOAT64)),
    ]
    assert len({fingerprint(each) for each in variants}) == len(variants)


def test_fingerprint_is_the_same_in_another_process(algorithm, monkeypatch):
    source = (
        "import runpy, sys; t = runpy.run_path(sys.argv[1]); "
        "print(t['fingerprint'](t['trace'](t['everything'], t['ARGUMENTS'])))"
    )
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    printed = subprocess.check_output([sys.executable, "-c", source, __file__], text=True)
    assert printed.strip() == fingerprint(algorithm)


def test_newer_version_asks_for_an_upgrade():
    with pytest.raises(vd.FormatError, match="version 2.*Upgrade"):
        decode({"version": 2, "anything": "else"})


def test_unknown_field_is_refused(algorithm):
    data = encode(algorithm)
    data["stages"][0]["colour"] = "red"
    with pytest.raises(vd.FormatError, match="unknown field 'colour'"):
        decode(data)


ONE_F32, HALF = const(1, FLOAT32), const(1, FLOAT16)


@pytest.mark.parametrize(
    "value, problem",
    [
        (node("fma", (ONE_F32,) * 3, FLOAT32), "not part of the language"),
        (load("out", [], INT64), "not part of the language"),
        (node("add", (ZERO,), INT64), "wrong operands"),
        (node("add", (ZERO, ONE_F32), INT64), "wrong operands"),
        (node("add", (HALF, HALF), FLOAT16), "wrong operands"),
        (node("sqrt", (ZERO,), INT64), "wrong operands"),
        (node("lt", (ZERO, ZERO), INT64), "wrong operands"),
        (node("select", (ZERO, ZERO, ZERO), INT64), "wrong operands"),
        (node("bitcast", (ZERO,), FLOAT32), "wrong operands"),
        (node("bitcast", (const(2, INT8),), BOOL), "wrong operands"),
        (node("const", (), INT8, 300), "wrong operands or type"),
        (node("const", (), FLOAT32, 0.1), "wrong operands or type"),
        (size("n"), "belongs to no parameter"),
        (var("i"), "not bound"),
        (state(0, INT64), "no state 0"),
        (read("out", [], INT64), "reads 'out' before it exists"),
        (read("out", [ZERO], INT64), "wrong operands"),
        (read("out", [], INT64, 1), "component 1 of 'out'"),
        (read("other", [], INT64), "does not exist"),
    ],
)
def test_bad_expression_is_refused(value, problem):
    with pytest.raises(vd.FormatError, match=problem):
        through_text(holding(value))


def with_stage(algorithm, name, /, **changes):
    stages = [replace(each, **changes) if each.name == name else each for each in algorithm.stages]
    return replace(algorithm, stages=tuple(stages))


def from_data(a):
    axis = Axis(var("i"), read("best", [ZERO], INT64))
    return with_stage(a, "halvings", axes=(axis,))


def with_array(a, *sizes):
    extra = ArrayParameter("extra", INT8, tuple(map(size, sizes)))
    return replace(a, parameters=(*a.parameters, extra))


@pytest.mark.parametrize(
    "damage, problem",
    [
        (lambda a: with_array(a, *map(str, range(33))), "'extra' has a bad shape"),
        (lambda a: with_array(a, measured_size("best").attr), "reserved"),
        (lambda a: with_array(a, "extent(best, 0)"), "reserved"),
        (lambda a: with_stage(a, "best", name="x"), "same name"),
        (lambda a: with_stage(a, "inner", step=()), "reads 'h' before it exists"),
        (lambda a: with_stage(a, "inner", step=(Step("h", (1,)),)), "outside its step of 'h'"),
        (lambda a: with_stage(a, "inner", step=(Step("h", (0, 1)),)), "does not carry"),
        (lambda a: with_stage(a, "h", order=None), "not a later recurrence"),
        (lambda a: with_stage(a, "h", order=Order((2,), False)), "advances along"),
        (lambda a: with_stage(a, "h", axes=a.by_name["h"].axes[:1] * 2), "binds a name twice"),
        (lambda a: with_stage(a, "counts", writes=()), "has no values"),
        (lambda a: with_stage(a, "counts", axes=()), "wrong rank"),
        (from_data, "extent that depends on data"),
        (lambda a: replace(a, outputs=()), "number of outputs"),
        (lambda a: replace(a, returns_tuple=False), "number of outputs"),
        (lambda a: replace(a, outputs=a.outputs[:1] * 2), "two outputs"),
        (lambda a: replace(a, outputs=(Output("x", 0),)), "does not exist"),
        (lambda a: replace(a, outputs=(Output("inner", 0),)), "no shape of its own"),
    ],
)
def test_bad_structure_is_refused(algorithm, damage, problem):
    with pytest.raises(vd.FormatError, match=problem):
        through_text(damage(algorithm))


def places(data):
    """Every (container, key) in `data`."""
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


JUNK = [None, True, -1, 0, 2**70, 1.5, float("nan"), "", "é\ud800", "9" * 5000, [], [[]], [0], {}]


def test_seeded_damage_is_refused_or_harmless(algorithm):
    rng, text, survivors = random.Random(0), json.dumps(encode(algorithm)), 0
    for _ in range(2500):
        data = json.loads(text)
        found = list(places(data))
        container, key = rng.choice(found)
        alike = [c[k] for c, k in found if type(c[k]) is type(container[key])]
        match rng.randrange(4):
            case 0:
                del container[key]
            case 1:
                container[key] = rng.choice(JUNK)
            case _:
                container[key] = json.loads(json.dumps(rng.choice(alike)))
        try:
            damaged = decode(data)
        except vd.FormatError:
            continue
        # What passes is some other algorithm, which has a meaning.
        survivors += 1
        assert list(expressions(through_text(damaged))) == list(expressions(damaged))
        with contextlib.suppress(vd.ShapeError, vd.BoundsError, vd.DefinitionError):
            interpret(damaged, ARGUMENTS)
    assert 50 < survivors < 1000


@pytest.mark.parametrize(
    "data",
    [*JUNK, {"version": 1}, {"version": True}, {"version": 0}],
    ids=lambda data: type(data).__name__,
)
def test_junk_is_refused(data):
    with pytest.raises(vd.FormatError, match="damaged"):
        decode(data)
