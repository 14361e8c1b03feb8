"""Rows whose length is known only at run time, and may be very short."""

import re

import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, each_machine, innermost_loops, spec, use_machine

SHAPES = [(7001, 3, 2), (5, 67, 131), (1, 1, 1), (2, 0, 3), (0, 2, 3), (3, 4, 0), (1, 1, 40_003)]
PROGRAMS = {
    "map": lambda x, y: x * 2 + y,
    "two maps": lambda x, y: (x + y, x * y),
    "total": lambda x, y: (x * y).sum(),
    "totals": lambda x, y: (x * y).sum((1, 2)),
    "map and total": lambda x, y: (x - y, (x * y).sum()),
    "scaled items": lambda x, y: x * y.sum((1, 2), keepdims=True),
}
ANY_SIZE = [spec(None, None, None)] * 2


@each_machine
@pytest.mark.parametrize("name", PROGRAMS)
def test_lanes_run_on_from_row_to_row_with_no_division(monkeypatch, machine, name):
    if use_machine(monkeypatch, machine).architecture != "x86_64":
        pytest.skip("this reads x86 assembly")
    kernel = vd.kernel(PROGRAMS[name])
    agrees(kernel, PROGRAMS[name], *[(shape, shape) for shape in SHAPES])
    compiled = kernel.compile(*ANY_SIZE)
    assert all("flat" in loop for loop in re.findall(r"vectorized for (\S+)", compiled.loops))
    assert not re.search(r"\t(i?div[lq]|v\w*gather)", "".join(innermost_loops(compiled.assembly)))


@pytest.mark.parametrize(
    "program",
    [
        lambda x, y: x[:, :, 1:] + y[:, :, :-1],
        lambda x, y: x[:, :, : y.shape[2] // 2] * 2,
        lambda x, y: x + y[0, 0],
    ],
    ids=["shifted", "shortened", "repeated"],
)
def test_rows_that_do_not_follow_each_other_in_memory_are_not_fused(program):
    kernel = vd.kernel(program)
    agrees(kernel, program, [(9, 5, 7)] * 2, [(1, 3, 70)] * 2)
    assert "flat" not in kernel.lower(*ANY_SIZE).loops


def test_views_get_the_right_result_from_code_for_any_size():
    compiled, x = vd.kernel(PROGRAMS["map"]).compile(*ANY_SIZE), data(40, 9, 14)
    for a, b in [(x[:, :, ::2], x[:, :, :7]), (x[::2], x[:20]), (x[:, ::-1], x)]:
        same(compiled(a, b), a * 2 + b)


def test_sizes_that_must_be_equal_are_still_checked():
    with pytest.raises(vd.ShapeError):
        vd.kernel(PROGRAMS["map"]).compile(*ANY_SIZE)(data(4, 3, 2), data(4, 2, 3))


def test_a_cotangents_size_is_guessed_with_the_slices_that_it_must_fit():
    @vd.kernel
    def gated(gates, c):
        units = c.shape[1]
        parts = [vd.tanh(gates[:, k * units : (k + 1) * units]).named(f"p{k}") for k in range(4)]
        return (parts[0] * c + parts[1] * parts[2]) * parts[3]

    lowered = vd.vjp(gated).lower(*[spec(None, None)] * 3)
    assert set(re.findall(r"vectorized for \S+\.(i\d)", lowered.loops)) == {"i1"}


@each_machine
@pytest.mark.parametrize("shape", [(None, None), (None, 3), (70_001, 3)])
def test_reductions_of_the_same_rows_share_all_their_loops(monkeypatch, machine, shape):
    use_machine(monkeypatch, machine)
    program = lambda x: (x.sum(), (x * x).sum())
    compiled, x = vd.kernel(program).compile(spec(*shape)), data(70_001, 3)
    assert ".join(" in str(compiled.schedule)
    assert re.search(r'vectorize\("flati+"\)', str(compiled.schedule))
    for got, want in zip(compiled(x), program(x), strict=True):
        same(got, want)
