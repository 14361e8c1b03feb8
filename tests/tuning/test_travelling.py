"""Kernels go by value where cloudpickle would send a function so, and by name under pickle."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import example_kernels
import vecdsl as vd
from example_kernels import data, dense, doubled, same
from tuning.subjects import lanes

ROOT = Path(__file__).parents[2]

SENDER = """
    import pickle
    import cloudpickle, numpy as np, vecdsl as vd

    OFFSETS = np.arange(3.0)

    @vd.kernel
    def power(x, *, n=3):
        return x if n == 1 else x * power(x, n=n - 1)

    @vd.kernel
    def grow(x):
        return vd.func(x.size, lambda i: power(x, n=2)[i] + vd.asarray(OFFSETS)[i], name="out")

    @grow.gradient
    def _(x, cotangent):
        return 10 * grow(x) * cotangent

    s, g = vd.Schedule(), vd.Schedule()
    s["out"].vectorize("i", 2)
    g["d_x"].unroll("i0", 3)
    scheduled = grow.with_schedule(s, gradient=g)
    sent = {
        "power": power, "grow": grow, "scheduled": scheduled, "placed": grow.on("cuda-emulator"),
        "vjp": vd.vjp(scheduled, 0), "second": vd.vjp(vd.vjp(power, 0), 0),
        "grad": vd.grad(vd.kernel(lambda x: power(x).sum())), "caller": lambda x: grow(x) + 1,
    }
    open("sent", "wb").write(cloudpickle.dumps(sent))

    assert pickle.loads(pickle.dumps(grow)) is grow
    assert pickle.dumps(grow, 0) == b"c__main__\\ngrow\\np0\\n."
    assert pickle.loads(pickle.dumps(scheduled))._definition is grow._definition
"""


def test_kernels_of_a_script_or_a_cell_work_without_their_source(fresh_process, tmp_path):
    fresh_process(SENDER)
    got, x = pickle.loads((tmp_path / "sent").read_bytes()), np.array([1.0, 2, 3])
    grown = x**2 + np.arange(3)
    for each in (got, cloudpickle.loads(cloudpickle.dumps(got))):
        same(each["power"](x), x**3)
        same(each["grow"](x), grown)
        same(each["caller"](x), grown + 1)
        same(vd.vjp(each["grow"], 0)(x, x), 10 * grown * x)
        same(each["vjp"](x, x), 10 * grown * x)
        same(each["second"](x, x, x), 6 * x**3)
        same(each["grad"](x), 3 * x**2)
    assert 'vectorize("i", 2)' in str(got["scheduled"].lower(x).schedule)
    assert 'unroll("i0", 3)' in str(got["vjp"].lower(x, x).schedule)
    assert "__global__" in got["placed"].lower(x).source


def test_a_kernel_in_a_module_goes_by_name_unless_the_module_is_to_go_by_value():
    assert cloudpickle.loads(cloudpickle.dumps(dense)) is dense
    cloudpickle.register_pickle_by_value(example_kernels)
    try:
        arrived = cloudpickle.loads(cloudpickle.dumps(dense))
    finally:
        cloudpickle.unregister_pickle_by_value(example_kernels)
    assert arrived.__wrapped__ is not dense.__wrapped__
    arguments = data(2, 3), data(3, 4), data(4)
    same(arrived(*arguments), dense(*arguments))


def _scaling(factor):
    return vd.kernel(lambda x: factor * x)


@pytest.mark.parametrize(
    "pickler, kernel, arguments",
    [
        (cloudpickle, _scaling(2), [data(4)]),
        (cloudpickle, vd.vjp(_scaling(2), 0), [data(4)] * 2),
        (pickle, vd.kernel(doubled), [data(4)]),
        (pickle, vd.vjp(vd.kernel(doubled), 0), [data(4)] * 2),
        (pickle, dense.with_schedule(lanes(4, "y")), [data(2, 3), data(3, 4), data(4)]),
        (pickle, vd.vjp(dense, 0), [data(2, 3), data(3, 4), data(4), data(2, 4)]),
    ],
)
def test_one_that_arrives_again_is_not_traced_or_loaded_again(
    pickler, kernel, arguments, monkeypatch
):
    expected = pickle.loads(pickler.dumps(kernel))(*arguments)
    before = vd.cache_info()
    monkeypatch.delattr("vecdsl.jit.definition.trace")
    same(pickle.loads(pickler.dumps(kernel))(*arguments), expected)
    assert vd.cache_info() == before


def test_kernels_that_differ_only_in_what_they_close_over_stay_apart():
    arrived = [cloudpickle.loads(cloudpickle.dumps(_scaling(n))) for n in (2, 3, 2)]
    assert [each(np.ones(1)).item() for each in arrived] == [2, 3, 2]


@pytest.mark.parametrize("clone", [copy.copy, lambda k: pickle.loads(cloudpickle.dumps(k))])
def test_copies_do_not_share_a_gradient_given_later(clone):
    original, x = vd.kernel(doubled), data(3)
    first, second = clone(original), clone(original)
    first.gradient(lambda x, cotangent: 7 * cotangent)
    for each, slope in (first, 7), (second, 2), (clone(original), 2), (clone(first), 7):
        same(vd.vjp(each, 0)(x, x), slope * x)


def test_the_example_runs_a_stencil_on_a_cluster():
    command = [sys.executable, ROOT / "examples" / "chunked_stencil.py"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (process.returncode, process.stdout[:30]) == (0, "16 chunks agree with the whole"), (
        process
    )
