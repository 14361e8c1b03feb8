"""The op on TensorFlow's own GPU device, with VECDSL_TF_GPU=1. `test_gpu.py` runs these.

TensorFlow's own kernels compute nothing on this card, so the cases use none for their results.
"""

import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from example_kernels import data, same, take
from tf.card.driver import DRIVER
from tf.test_saving import VERSION_1, write
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.tf.native import cuda, gpu_node

OFFSETS = np.float32([10, 20, 30])
X = data(2, 3)

without_xla = pytest.mark.parametrize("mode", ["eager", "graph"], indirect=True)


@vd.kernel
def bowl(x, gain=2.0, lift=3, is_on=True):
    return vd.func(
        x.shape,
        lambda i, j: vd.where(is_on, gain * x[i, j] ** 2 + lift + vd.asarray(OFFSETS)[j], 0),
        name="y",
    )


BOWL, TAKE = vtf.op(bowl), vtf.op(take)


def bowl_numpy(x):
    return 2 * x**2 + 3 + OFFSETS


def same_on_gpu(tensor, want):
    assert tensor.backing_device.endswith("GPU:0")
    same(tensor.numpy(), want)


def held():
    return tf.config.experimental.get_memory_info("GPU:0")["current"]


@pytest.fixture(autouse=True)
def _clean_driver():
    DRIVER.calls.clear()
    yield
    DRIVER.finish(0)
    refusals, DRIVER.refusals = DRIVER.refusals, []
    assert not refusals


@without_xla
def test_numbers_and_constants(mode):
    same_on_gpu(mode(BOWL)(tf.constant(X)), bowl_numpy(X))
    same_on_gpu(mode(BOWL)(tf.constant(X), 0.5, -7), X**2 / 2 - 7 + OFFSETS)
    same_on_gpu(mode(BOWL)(tf.constant(X), is_on=False), 0 * OFFSETS * np.ones_like(X))


def test_a_warm_graph_only_launches_on_tensorflows_stream(monkeypatch):
    function, x = tf.function(lambda x: BOWL(BOWL(x))), tf.constant(X)
    function(x)
    tf.nn.bias_add(x, OFFSETS)
    DRIVER.calls.clear()
    monkeypatch.setattr(gpu_node.GpuNode, "consult", None)
    result = function(x)
    assert DRIVER.calls == {"launch": 2}
    assert DRIVER.streams == {DRIVER.tensorflows_stream}
    same_on_gpu(result, bowl_numpy(bowl_numpy(X)))


@without_xla
def test_gradient(mode):
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = BOWL(x)
        return tape.gradient(y, x, x)

    same_on_gpu(mode(slope)(tf.constant(X)), 4 * X * X)


@without_xla
def test_int32_and_an_index_out_of_range(mode):
    function, table, messages = mode(TAKE), tf.constant([5, 6, 7]), []
    for device in "CPU", "GPU":
        with tf.device(device), pytest.raises(tf.errors.InvalidArgumentError) as caught:
            function(table, tf.constant([0, 3]))
        messages += [line for line in caught.value.message.splitlines() if "out of range" in line]
    on_cpu, on_gpu = (each.partition("example_kernels.py")[2] for each in messages)
    assert "'taken' reads 'table'" in on_cpu
    assert on_gpu == on_cpu
    assert DRIVER.calls["launch"]
    same(function(table, tf.constant([2, 0])).numpy(), np.int32([7, 5]))


def test_a_cuda_schedule_and_its_temporaries():
    @vd.kernel
    def mirrored(x):
        a = vd.func(x.shape, lambda i: x[i] + 1, name="a")
        b = vd.func(x.shape, lambda i: a[x.shape[0] - 1 - i] * 2, name="b")
        return vd.func(x.shape, lambda i: a[i] + b[i], name="c")

    schedule = vd.Schedule("cuda")
    for name in "abc":
        schedule[name].compute_root().gpu_tile(i=32)
    function, x = vtf.op(mirrored.with_schedule(schedule)), tf.constant(data(50))
    gc.collect()
    before = held()
    # The second call is given the temporaries of the first, whose launches are still pending.
    first = function(x)
    second = function(first)
    assert DRIVER.calls["launch"] == 6
    want = lambda x: x + 1 + 2 * (x + 1)[::-1]
    same_on_gpu(first, want(data(50)))
    same_on_gpu(second, want(want(data(50))))
    del first, second
    assert held() == before


def test_a_batch_whose_points_are_not_aligned():
    batch = data(3, 1, 3)
    same_on_gpu(tf.vectorized_map(BOWL, tf.constant(batch)), bowl_numpy(batch))
    assert DRIVER.calls["launch"] == 3


def test_an_empty_result():
    same(BOWL(tf.constant(data(0, 3))).numpy(), data(0, 3))
    assert not DRIVER.calls["launch"]


def test_a_fault_of_the_driver(monkeypatch):
    x = tf.constant(X)
    with monkeypatch.context() as patch:
        patch.setattr(DRIVER, "launch", None)
        with pytest.raises(tf.errors.InternalError, match="driver reports an error: a planted"):
            BOWL(x)
    assert DRIVER.refusals.pop().startswith("launch")
    same_on_gpu(BOWL(x), bowl_numpy(X))


def test_code_is_unloaded_after_pending_launches():
    source = 'extern "C" __global__ void idle(long long x) {}'
    functions = [DeviceFunction("idle", 1, 32, 64 << 10)]
    result = BOWL(tf.constant(X))
    before = len(DRIVER.modules), len(DRIVER.memory)
    modules = [cuda.Module(DRIVER.binary_of(source, "sm_80").cubin, functions, [OFFSETS])]
    assert DRIVER.calls["allow_shared"] == 1
    result = BOWL(result)
    # That thread has no context.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(modules.clear).result()
    assert (len(DRIVER.modules), len(DRIVER.memory)) == before
    same_on_gpu(result, bowl_numpy(bowl_numpy(X)))


def test_the_cpu_can_still_be_asked_for(mode):
    with tf.device("CPU"):
        same(mode(BOWL)(tf.constant(X)).numpy(), bowl_numpy(X))
    assert not DRIVER.calls["launch"]


def check_saved(folder):
    """Keras initializes weights with TensorFlow's kernels, so that is done on the CPU."""
    module = tf.saved_model.load(folder / "saved_model")
    with tf.device("CPU"):
        model = keras.saving.load_model(folder / "model.keras")
    for function in module.plain, model:
        same_on_gpu(function(tf.constant([[2.0, 1.0]])), np.float32([[28, 19]]))
    assert DRIVER.calls["launch"] == 2


def test_files_of_version_1():
    check_saved(VERSION_1)


def test_new_files():
    """They are left in the working directory, for a process that has not opted in."""
    with tf.device("CPU"):
        write(Path())
    check_saved(Path())
