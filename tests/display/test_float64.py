import numpy as np
import pytest

import vecdsl as vd
from benchmarks.cpu.sets import SETS
from display.pages import floats

pytestmark = pytest.mark.filterwarnings("error::vecdsl.Float64Warning")

TABLE, INTS = np.linspace(0, 1, 4), vd.Spec((4,), np.int32)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x * np.sqrt(2),
        lambda x, n: x + TABLE,
        lambda x, n: x + n,
        lambda x, n: (n / 2).astype(np.float32),
        lambda x, n: np.exp(n),
        lambda x, n: n.mean(),
        lambda x, n: vd.func(4, lambda i: i * 0.5),
        lambda x, n: vd.func(4, lambda i: x[i] * vd.asarray(TABLE)[i], dtype=np.float32),
    ],
)
def test_it_warns_at_the_line_once_for_a_trace(function):
    kernel = vd.kernel(function)
    with pytest.warns(vd.Float64Warning, match="'<lambda>' computes in float64") as caught:
        assert kernel.stages(floats(4), INTS) == kernel.on("cpu").stages(floats(4), INTS)
    place = function.__code__.co_filename, function.__code__.co_firstlineno
    assert [(each.filename, each.lineno) for each in caught] == [place]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n, gain: x * gain * 0.5 / vd.sqrt(x.shape[0]),
        lambda x, n, gain: gain * 2,
        lambda x, n, gain: vd.func(4, lambda i: x[i] * vd.sin(i * gain)),
        lambda x, n, gain: vd.func(4, lambda i: x[i] * vd.func(lambda j: j / 4)[i]),
        lambda x, n, gain: vd.fold(4, 0.0, lambda s, k: s * gain + x[k]),
        lambda x, n, gain: x.astype(np.float64) * np.sqrt(2),
        lambda x, n, gain: x.sum(dtype=float),
        lambda x, n, gain: vd.func(4, lambda i: n[i] / 2, dtype="float64"),
        lambda x, n, gain: x * vd.asarray(TABLE, np.float32),
        lambda x, n, gain: x * vd.asarray(TABLE).astype(np.float32),
        lambda x, n, gain: (n / 2, x + 1)[1],
        lambda x, n, gain: vd.ops.divide(n, n),
        lambda x, n, gain: vd.ops.softmax(x),
    ],
)
def test_it_is_quiet_about_weak_asked_for_unused_and_library_values(function):
    assert vd.kernel(function).stages(floats(4), INTS, 0.5)


def test_it_is_quiet_about_what_was_given_and_about_accumulators():
    assert vd.kernel(lambda x, y: x + y).stages(floats(4), TABLE)
    total = vd.kernel(lambda x, n: vd.scatter(2, x.shape, lambda k: (n[k], x[k])))
    assert "float64" in total.lower(floats(10**6), vd.Spec((10**6,), np.int32)).loops


@pytest.mark.parametrize("name", SETS)
def test_no_workload_warns(name):
    for workload in SETS[name].workloads.values():
        untraced = vd.kernel(workload.kernel._definition.function)
        assert untraced.stages(*workload.arguments("small"))
