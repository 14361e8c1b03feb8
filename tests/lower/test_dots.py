"""Sums of narrow integers, several of whose terms go into one lane at once."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import same
from lower.fenced import fenced
from lower.scheduled import each_machine, open_sizes, scheduled, use_machine

PAIRS = [
    ("uint8", "int8"),
    ("int8", "uint8"),
    ("int8", "int8"),
    ("uint8", "uint8"),
    ("int16", "int16"),
    ("uint8", "int16"),
]


def extreme(dtype, *shape):
    """Any values in the first row, and only the least or the greatest in each of the next."""
    limits = np.iinfo(dtype)
    found = np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)
    found[1:2], found[2:3] = limits.min, limits.max
    return fenced(found, "end")


def products(total, is_turned):
    def kernel(a, b):
        def term(i, j, k):
            return a[i, k].astype(total) * (b[j, k] if is_turned else b[k, j]).astype(total)

        return vd.func(
            (a.shape[0], b.shape[0 if is_turned else 1]),
            lambda i, j: vd.sum(a.shape[1], lambda k: term(i, j, k)).astype(total),
            name="c",
        )

    return vd.kernel(kernel)


def instruction(machine, dtypes):
    if "avx2" not in machine.enabled_features:
        pytest.skip("only an x86 has these instructions")
    return "vpdpbusd" if machine.has_byte_products and "int16" not in dtypes else "pmadd"


@each_machine
@pytest.mark.parametrize("dtypes", PAIRS, ids="-".join)
@pytest.mark.parametrize("total", ["int32", "int64"])
def test_lanes_along_the_terms_pool_them(monkeypatch, machine, dtypes, total):
    wanted = instruction(use_machine(monkeypatch, machine), dtypes)
    kernel = scheduled(products(total, True), "c.vectorize('k', 64)")
    compiled = kernel.compile(*[vd.Spec((None, None), each) for each in dtypes])
    assert wanted in compiled.source
    for n in (0, 5, 64, 323):
        a, b = (extreme(each, 3, n) for each in dtypes)
        same(compiled(a, b), a.astype(total) @ b.astype(total).T)


@each_machine
@pytest.mark.parametrize("dtypes", PAIRS, ids="-".join)
def test_lanes_along_the_results_each_take_their_unrolled_terms(monkeypatch, machine, dtypes):
    wanted = instruction(use_machine(monkeypatch, machine), dtypes)
    text = "c.split('j', 16).unroll('k', 4).reorder('ko', 'ki', 'ji').vectorize('ji')"
    kernel = scheduled(products("int32", False), text)
    compiled = kernel.compile(*[vd.Spec((None, None), each) for each in dtypes])
    assert wanted in compiled.source
    for n, m in [(0, 16), (3, 5), (4, 16), (23, 37)]:
        a, b = extreme(dtypes[0], 3, n), fenced(extreme(dtypes[1], m, n).T, "end")
        same(compiled(a, b), a.astype("int32") @ b.astype("int32"))


def test_the_lanes_of_an_outer_loop_are_not_pooled():
    text = "c.vectorize('j', 16).vectorize('k', 64)"
    a, b = extreme("uint8", 3, 130), extreme("int8", 19, 130)
    same(scheduled(products("int32", True), text)(a, b), a.astype("int32") @ b.astype("int32").T)


TERMS = {
    "distances": (lambda a, b: abs(a.astype("int16") - b), "psad"),
    "bytes": (lambda a, b: a, "psad"),
    "matches": (lambda a, b: a < b, "psad"),
    "squares": (lambda a, b: (a.astype("int32") - b) * (a.astype("int32") - b), "pmadd"),
    "differences that wrap": (lambda a, b: abs(a - b), "psad"),
    "products that wrap": (lambda a, b: a.astype("int16") * b.astype("int16"), ""),
}


@each_machine
@pytest.mark.parametrize("name", TERMS)
def test_other_narrow_terms(monkeypatch, machine, name):
    instruction(use_machine(monkeypatch, machine), ())
    term, wanted = TERMS[name]

    @vd.kernel
    def sums(a, b):
        def total(i, j):
            return vd.sum(a.shape[1], lambda k: term(a[i, k], b[j, k]).astype("int64"))

        return vd.func((a.shape[0], b.shape[0]), total, name="c")

    a, b = extreme("uint8", 3, 333), extreme("uint8", 4, 333)
    compiled = scheduled(sums, "c.vectorize('k', 64)").compile(*open_sizes(a, b))
    same(compiled(a, b), term(*np.broadcast_arrays(a[:, None], b)).sum(-1, dtype="int64"))
    assert [each for each in ("psad", "pmadd") if each in compiled.source] == [wanted][
        : len(wanted)
    ]


@each_machine
@pytest.mark.parametrize("is_turned", [False, True])
def test_the_automatic_schedule_takes_terms_at_once(monkeypatch, machine, is_turned):
    wanted = instruction(use_machine(monkeypatch, machine), ())
    a, b = extreme("uint8", 24, 258), extreme("int8", 64, 258)
    given = b if is_turned else b.T.copy()
    compiled = products("int32", is_turned).compile(a, given)
    assert wanted in compiled.source
    same(compiled(a, given), a.astype("int32") @ b.astype("int32").T)
