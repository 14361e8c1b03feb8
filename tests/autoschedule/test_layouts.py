"""Rearranging, dividing and picking elements: the result, and that no lane goes by itself."""

import re

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, same
from law.arrays import guarded
from lower.scheduled import each_machine, spec, use_machine


def rolled(a, down, right):
    h, w = a.shape
    return vd.func(a.shape, lambda y, x: a[(y - down) % h, (x - right) % w])


def enlarged(a, n):
    return vd.func((n * a.shape[0], n * a.shape[1]), lambda y, x: a[y // n, x // n])


def lower_triangle(a):
    return vd.func(a.shape, lambda i, j: vd.where(j <= i, a[i, j], 0))


def patches(a):
    return a.reshape(3, 4, 14, 4, 14).transpose(1, 3, 0, 2, 4).reshape(16, 588)


def shuffled(a):
    return a.transpose(0, 3, 1, 4, 2).reshape(3, 18, 192)


PROGRAMS = {
    "channels": (
        lambda a: vd.stack([a[0], a[1], a[2]], -1),
        lambda a: a.transpose(1, 2, 0),
        (3, 300, 1920),
    ),
    "grey": (lambda a: vd.stack([a] * 3, -1), lambda a: np.stack([a] * 3, -1), (9, 192)),
    "enlarged": (lambda a: enlarged(a, 3), lambda a: a.repeat(3, 0).repeat(3, 1), (9, 96)),
    "patches": (patches, patches, (3, 56, 56)),
    "pixel shuffle": (shuffled, shuffled, (3, 2, 2, 9, 96)),
    "triangle": (lower_triangle, np.tril, (200, 200)),
    "one back": (lambda a: rolled(a, 1, 1), lambda a: np.roll(a, 1, (0, 1)), (9, 1003)),
    "half way": (lambda a: rolled(a, 4, 501), lambda a: np.roll(a, (4, 501), (0, 1)), (9, 1003)),
}


@each_machine
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("program, numpy, shape", PROGRAMS.values(), ids=PROGRAMS)
def test_elements_are_rearranged_within_their_array(
    monkeypatch, machine, dtype, program, numpy, shape
):
    use_machine(monkeypatch, machine)
    a = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
    compiled = vd.kernel(program).compile(a)
    for side in ("start", "end"):
        same(compiled(guarded(a, side)), numpy(a))
    assert "vectorized" in compiled.loops


@pytest.mark.parametrize("name", ["channels", "grey", "enlarged", "patches", "pixel shuffle"])
def test_bytes_are_rearranged_by_shuffles(monkeypatch, name):
    use_machine(monkeypatch, "avx2")
    program, _, shape = PROGRAMS[name]
    source = vd.kernel(program).lower(vd.Spec(shape, "uint8")).source
    assert not re.search(r"gathered|masked\.scatter|store i8 ", source)


@pytest.mark.parametrize("name", ["triangle", "one back", "half way"])
def test_some_version_of_a_row_neither_divides_nor_gathers(monkeypatch, name):
    use_machine(monkeypatch, "avx2")
    program, _, shape = PROGRAMS[name]
    blocks = re.split(r'\n(?="?[\w.]+"?:)', vd.kernel(program).lower(spec(*shape)).source)
    steady = [b for b in blocks if "load <" in b and "store <" in b and "gathered" not in b]
    assert len(steady) >= 1 + (name == "half way")


def test_a_batch_of_small_products_has_its_lanes_across_the_batch(monkeypatch):
    use_machine(monkeypatch, "avx2")
    a, b = data(1003, 3, 3), data(1003, 3, 3)[::-1].copy()
    compiled = vd.kernel(lambda a, b: a.transpose(0, 2, 1) @ b).compile(a, b)
    same(compiled(a, b), a.transpose(0, 2, 1) @ b)
    assert re.search(r"vectorized for \w+\.i0", compiled.loops)


@pytest.mark.parametrize("length, has_lanes", [(5, False), (300, True)])
def test_a_sparse_row_has_lanes_only_if_rows_are_long(monkeypatch, length, has_lanes):
    @vd.kernel
    def product(starts, columns, values, x):
        term = lambda k: values[k] * x[columns[k]]
        return vd.func(starts.size - 1, lambda i: vd.sum(vd.range(starts[i], starts[i + 1]), term))

    use_machine(monkeypatch, "avx2")
    starts, values, x = np.arange(0, 3001, length), data(3000), data(700)
    columns = np.random.default_rng(0).integers(0, 700, 3000)
    compiled = product.compile(starts, columns, values, x)
    same(compiled(starts, columns, values, x), (values * x[columns]).reshape(-1, length).sum(1))
    assert ("vectorized" in compiled.loops) == has_lanes


def test_rows_of_a_tile_share_a_function_of_indices(monkeypatch):
    @vd.kernel
    def transform(a):
        wave = lambda k, t: vd.cos((k * t).astype("float32") / 50)
        return vd.func((a.shape[0], 64), lambda n, k: vd.sum(90, lambda t: a[n, t] * wave(k, t)))

    use_machine(monkeypatch, "avx2")
    compiled = transform.compile(data(48, 90))
    vd.check(compiled, data(48, 90), against=transform.reference)
    assert re.search(r"unrolled for \w+\.n", compiled.loops)
    assert len(re.findall(r"call .*math\.cos", compiled.source)) == 1


def test_what_a_long_row_has_in_common_is_no_reason_to_turn_it(monkeypatch):
    @vd.kernel
    def normalized(a):
        for n in range(3):
            power = (a * a).mean(axis=1)
            scaled = lambda i, j, a=a, power=power: a[i, j] / vd.sqrt(power[i]) + 0.01
            a = vd.func(a.shape, scaled, name=f"f{n}")
        return a

    use_machine(monkeypatch, "avx2")
    assert "unrolled" not in normalized.lower(spec(256, 256)).loops


@each_machine
@pytest.mark.parametrize("shape", [(2003, 21), (1001, 9, 3)])
def test_items_that_a_reduction_reads_again_and_again_are_turned_once(monkeypatch, machine, shape):
    use_machine(monkeypatch, machine)

    def spread(x, absolute=vd.abs):
        gaps = absolute(x[:, :, None] - x[:, None])
        return (gaps.sum(3) if x.ndim > 2 else gaps).sum((1, 2))

    x = data(*shape)
    compiled = vd.kernel(lambda x: spread(x)).compile(x)
    same(compiled(x), spread(x, np.abs))
    assert 'cache_read("x"' in str(compiled.schedule)


@each_machine
def test_a_recurrence_reads_a_small_table_from_a_turned_copy(monkeypatch, machine):
    use_machine(monkeypatch, machine)

    @vd.kernel
    def states(x, a):
        @vd.recurrence((*x.shape, a.shape[1]), x.dtype, over="t")
        def h(h, n, t, d, s):
            last = vd.where(t > 0, h[n, t - 1, d, s], 0)
            return vd.exp(-vd.abs(x[n, t, d] * a[d, s])) * last + x[n, t, d]

        return h.sum(3)

    arrays = data(6, 41, 168), data(168, 16)
    assert "a_cache" in states.lower(*arrays).loops
    np.testing.assert_allclose(states(*arrays), states.reference(*arrays), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: a[:, :, None] * b[:, None], [(2001, 11), (2001, 13)]),
        (lambda x: vd.func((50, 111, 20), lambda n, i, c: x[n, i // 3, c]), [(50, 37, 20)]),
    ],
    ids=["fewer rows than lanes", "out of step with a quotient"],
)
def test_short_rows_are_not_fused_where_lanes_would_divide(function, shapes):
    kernel, arrays = vd.kernel(function), [data(*shape) for shape in shapes]
    assert 'into="lanes"' not in str(kernel.lower(*arrays).schedule)
    same(kernel(*arrays), kernel.reference(*arrays))


def across_channels(x):
    wide = vd.extend(x)
    return vd.func(x.shape, lambda n, c, i, j: vd.sum(5, lambda k: wide[n, c + k - 2, i, j]))


PLANES = {
    "sum": (lambda x: x.sum(0),) * 2,
    "argmax": (lambda x: x.argmax(1),) * 2,
    "centred": (lambda x: x - x.max(1, keepdims=True),) * 2,
    "window": (
        across_channels,
        lambda x: sum(np.pad(x, ((0, 0), (2, 2), (0, 0), (0, 0)))[:, k : k + 21] for k in range(5)),
    ),
}


@each_machine
@pytest.mark.parametrize("program, numpy", PLANES.values(), ids=PLANES)
def test_a_reductions_lanes_run_on_through_small_planes(monkeypatch, machine, program, numpy):
    use_machine(monkeypatch, machine)
    x = data(40, 21, 11, 5)
    compiled = vd.kernel(program).compile(x)
    for side in ("start", "end"):
        same(compiled(guarded(x, side)), numpy(x))
    reductions = {each.stage for each in compiled.schedule.directives if each.method == "fuse"}
    assert any(f"{name}.state" in compiled.loops for name in reductions)


def test_small_matrices_that_many_stages_read_are_turned_once(monkeypatch):
    use_machine(monkeypatch, "avx2")

    def iterated(matrices, v):
        for _ in range(5):
            v = (matrices * v[:, None]).sum(2) % 7
        return v

    args = data(3001, 10, 10), data(3001, 10)
    compiled = vd.kernel(iterated).compile(*args)
    same(compiled(*args), iterated(*args))
    assert [e.source for e in compiled.schedule.directives if e.method == "cache_read"].count(
        "matrices"
    ) == 1
