import numpy as np
import pytest

import vecdsl as vd
from benchmarks.workloads import WORKLOADS
from vecdsl.lang.tracing import trace
from vecdsl.lang.tracing.signature import known_sizes
from vecdsl.profiling.work import work_of


def work(function, *arguments):
    algorithm = trace(function, arguments)
    return work_of(algorithm, known_sizes(algorithm.parameters, arguments))


def floats(*shape):
    return vd.Spec(shape, np.float32)


@pytest.mark.parametrize("name", ["gelu", "softmax", "lstm", "blur", "convolution", "attention"])
def test_it_agrees_with_the_counts_that_the_benchmarks_state(name):
    workload = WORKLOADS[name]
    found = work(workload.kernel._definition.function, *workload.specs("cpu"))
    assert found[:2] == pytest.approx(workload.work("cpu"), rel=1e-3)


def test_a_triangle_has_half_the_terms():
    def prefix(x):
        return vd.func(x.shape, lambda i: vd.sum(i + 1, lambda k: x[k]))

    assert work(prefix, floats(100)) == (800, 5050, False)
    assert work(prefix, vd.Spec((101,), np.float64)) == (1616, 5151, True)


def test_only_what_is_read_counts():
    ids = vd.Spec((10,), np.int64)
    assert work(lambda table, ids: table[ids], floats(1000, 8), ids) == (80 + 2 * 320, 0, False)
    assert work(lambda x, unused: x + 1, floats(0, 5), floats(9)) == (0, 0, False)


def test_a_scatter_counts_its_updates_and_an_int_is_a_size():
    def binned(x, n):
        return vd.scatter(n, x.shape, lambda k: (k % n, x[k] * 2))

    assert work(binned, floats(50), 5) == (220, 100, False)


def test_data_may_decide():
    def halved(x):
        return vd.func(
            x.shape, lambda i: vd.fold(99, x[i], lambda s, k: s / 2, until=lambda s: s < 1)
        )

    assert work(halved, floats(10)) == (80, None, False)
