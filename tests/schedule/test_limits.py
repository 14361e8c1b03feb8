"""The limits in docs/errors.md, from both sides."""

import re

import pytest

import vecdsl as vd
from example_kernels import data, same
from lower.scheduled import agrees, nests, scheduled
from lower.subjects import blur, blur_numpy, ramp, ramp_numpy


def refusal(kernel, text, *args):
    with pytest.raises(vd.ScheduleError) as caught:
        scheduled(kernel, text).lower(*args)
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "g.split('x', 2**30)",
        "g.vectorize('x', 2**30)",
        "g.unroll('x', 2**30)",
        "g.tile(y=2**30, x=2**30).fuse('yi', 'xi')",
        "g.split('x', 2**30).split('xo', 2**30).split('xoo', 2**30)",
    ],
)
def test_the_largest_factor_works(text):
    agrees(scheduled(ramp, text), ramp_numpy, [(3, 21)], [(1, 1)])


@pytest.mark.parametrize(
    "call", ["split('x', {})", "tile(x={})", "vectorize('x', {})", "unroll('x', {})"]
)
def test_a_larger_factor_is_refused(call):
    with pytest.raises(vd.ScheduleError, match=rf"^plan.py:2: .*'g'.* to {2**30}, not"):
        scheduled(ramp, "g\ng." + call.format(2**30 + 1))


@pytest.mark.parametrize("mark, kind", [("vectorize", "vectorized"), ("unroll", "unrolled")])
@pytest.mark.parametrize("width, strips", [(256, ""), (257, "g.xi.strip, ")])
def test_a_loop_of_more_than_256_lanes_or_copies_runs_in_strips(mark, kind, width, strips):
    kernel, a = scheduled(ramp, f"g.{mark}('x', {width})"), data(2, 2 * width)
    same(kernel(a), ramp_numpy(a))
    (nest,) = nests(kernel.lower(a), "g")
    assert re.sub(r"#\d", "", nest) == f"g.y, g.xo, {strips}{kind} g.xi"


def test_4096_copies_are_written_out():
    @vd.kernel
    def copy(a):
        return vd.func(a.shape, lambda y, x: a[y, x], name="g")

    lowered = scheduled(copy, "g.unroll('y', 64).unroll('x', 64)").lower(data(64, 64))
    assert lowered.source.count("store float") == 4096


@pytest.mark.parametrize(
    "text, stage",
    [
        ("g.unroll('y', 17)\ng.unroll('x', 241)", "g"),
        ("g.unroll('y', 17); f.compute_at('g', 'yi')\nf.unroll('x', 241)", "f"),
    ],
)
def test_4097_copies_are_refused_counting_the_loops_around_a_stage(text, stage):
    assert refusal(blur, text, data(300, 300)) == (
        f"plan.py:2: unrolling would make 4097 copies of {stage!r}.\n"
        "  The limit is 4096. Unroll fewer of: yi, xi"
    )


def deepened(loops):
    """Directives that leave `g` with so many loops, of which `x` is the innermost."""
    return "".join(f"g.split('x', 99, into=('x{n}', 'x'));" for n in range(loops - 2))


@pytest.mark.parametrize("text", [deepened(96), deepened(94) + "f.compute_at('g', 'x')"], ids="gf")
def test_96_loops_around_a_stage_work(text):
    a = data(5, 6)
    same(scheduled(blur, text)(a), blur_numpy(a))


@pytest.mark.parametrize("stage", "gf")
def test_97_loops_around_a_stage_are_refused(stage):
    text = deepened(97) if stage == "g" else deepened(95) + "f.compute_at('g', 'x')"
    assert re.fullmatch(
        rf"\w+.py:\d+: '{stage}' would lie inside 97 loops.\n"
        "  The limit is 96. Compute it, or a reader of it, further out.",
        refusal(blur, text, data(5, 6)),
    )


def test_512_directives_of_a_stage_work():
    a = data(5, 6)
    same(scheduled(ramp, "g.reorder('x', 'y')\n" * 512)(a), ramp_numpy(a))


def test_513_directives_of_a_stage_are_refused():
    assert refusal(ramp, "g.reorder('x', 'y')\n" * 513, data(5, 6)) == (
        "plan.py:513: 'g' has too many directives.\n"
        "  The limit is 512. Start each attempt from a new vd.Schedule."
    )
