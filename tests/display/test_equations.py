import numpy as np
import pytest

import vecdsl as vd
from benchmarks.workloads import WORKLOADS
from display.pages import blur, floats, picture, plain, texts
from example_kernels import dense


def test_a_kernel_is_its_equations_with_one_name_for_equal_sizes():
    shown = dense.equations(floats(2, 3), floats(3, 4), floats(4))
    assert str(shown).splitlines() == [
        "kernel dense(x: float32[N0, N1], w: float32[N1, N2], b: float32[N3]) -> y",
        "  y[i, j] = max(sum(x[i, k] * w[k, j] for k in 0..N1) + b[j], 0)"
        "  for i in 0..N0, j in 0..N2",
    ]
    assert texts(picture(shown), ".//math")[0] == "y[i,j]=max(∑k<N1x[i,k]⋅w[k,j]+b[j],0)"


def test_squares_sums_and_conditions_read_as_they_were_written():
    @vd.kernel
    def spread(x):
        def y(i):
            return sum((x[i] - k) ** 2 for k in (1, 2)), vd.where(x[i] < 0, True, False)

        return vd.func(x.size, y)

    shown = str(spread.equations(floats(3)))
    assert "= pow(x[i] - 1, 2) + pow(x[i] - 2, 2) " in shown
    assert "= x[i] < 0 " in shown


def test_a_bare_kernel_shows_its_signature_and_then_its_latest_trace():
    kernel = vd.kernel(lambda x, *, gain=2: x * gain)
    assert "<lambda>(x, *, gain=2)" in plain(kernel)
    assert ".equations()" in "".join(picture(kernel).itertext())
    kernel.stages(floats(3))
    kernel.stages(floats(3, 3), gain=0.1)
    assert "x[i0, i1] * 0.1 " in plain(kernel.on("cpu"))


def test_folds_recurrences_scatters_and_positions():
    @vd.kernel
    def forms(x):
        n = x.shape[0]
        top = vd.argmax(n, lambda k: x[k], name="top")
        first = vd.fold(n, x[top], lambda s, k: s - x[k], until=lambda s: s < 0, name="first")

        @vd.recurrence(n, np.float32, reverse=True)
        def later(later, t):
            return vd.where(t == n - 1, first, later[t + 1] / 2)

        return vd.scatter(4, n, lambda k: (k % 4, later[k], k > 1), "max", name="best")

    shown = forms.equations(floats(9))
    assert str(shown).splitlines()[1:] == [
        "  top[] = argmax(x[k] for k in 0..N0)",
        "  first[] = s0",
        "    s0 = x[top[]]  # at first",
        "    s0 <- s0 - x[k]  for k in 0..N0 until s0 < 0",
        "  later[t] = where(t == N0 - 1, first[], later[t + 1] / 2)  for t in 0..N0"
        "  # in reverse order of t",
        "  best[o0] = 0  for o0 in 0..4  # at first",
        "    best[k % 4] <- max(best[k % 4], later[k])  for k in 0..N0 if 1 < k",
    ]
    assert "later ↻" in texts(picture(shown), ".//svg/text")


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda a, b, c: a - (b - c), "a-(b-c)"),
        (lambda a, b, c: (a + b) * -c, "(a+b)⋅(-c)"),
        (lambda a, b, c: (a * b) ** c, "(a⋅b)c"),
        (lambda a, b, c: a * vd.sum(2, lambda k: b + c) * c, "(a⋅∑k<2(b+c))⋅c"),
        (lambda a, b, c: vd.where(a < b, a, b) + c, "({aif\xa0a<bbotherwise\xa0)+c"),
        (lambda a, b, c: a * 2.5e-7, "a⋅(2.5⋅10-7)"),
    ],
)
def test_brackets_keep_the_meaning(function, expected):
    kernel = vd.kernel(lambda a, b, c: vd.func((), lambda: function(a, b, c), name="y"))
    (line,) = texts(picture(kernel.equations(*[floats()] * 3)), ".//math")
    assert line.replace("\N{MINUS SIGN}", "-") == f"y={expected}"


def test_the_graph_has_its_sources_in_the_order_of_their_reads():
    graph = picture(vd.kernel(lambda a, b: a - b).equations(floats(3), floats(3))).find(".//svg")
    heights = {each.text: float(each.get("y")) for each in graph.iterfind("text")}
    assert heights["a"] < heights["b"]


def test_the_graph_runs_from_the_arguments_to_the_results():
    graph = picture(blur.equations(floats(5, 5))).find(".//svg")
    boxes = zip(graph.iterfind("rect"), texts(graph, "text"), strict=True)
    placed = sorted((float(box.get("x")), name, box.get("class")) for box, name in boxes)
    expected = [("image", "given"), ("rows", "computed"), ("out", "result")]
    assert [each[1:] for each in placed] == expected
    assert len(graph.findall("polygon")) == 2


def test_a_step_of_a_recurrence_has_an_edge_back():
    @vd.kernel
    def powers(a):
        @vd.recurrence((4, 3), np.float32)
        def x(x, t, i):
            step = vd.func(3, lambda j: x[t - 1, j] * a[j], name="step")
            return vd.where(t == 0, 1, step[i])

        return x

    graph = picture(powers.equations(floats(3))).find(".//svg")
    assert [each.get("stroke-dasharray") for each in graph.iterfind("path")].count("4 3") == 1
    assert len(graph.findall("polygon")) == 3


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_stage_of_a_workload_is_shown(name):
    kernel, specs = WORKLOADS[name].kernel, WORKLOADS[name].specs("small")
    stages = kernel.stages(*specs)
    blocks = picture(kernel.equations(*specs)).findall("div[@class='stage wide']")
    assert len(blocks) == min(len(stages), 40)


def test_huge_kernels_are_cut_short():
    @vd.kernel
    def huge(x):
        def doubling(i):
            value = x[i]
            for _ in range(1200):
                value = value * value + vd.sin(value)
            return value

        y = vd.func(x.shape, doubling)
        for _ in range(200):
            y = y + x
        return y

    shown = huge.equations(floats(3))
    assert "more lines" in str(shown)
    assert str(shown).endswith("... and 161 more stages")
    assert len(shown._repr_mimebundle_()["text/html"]) < 200_000
