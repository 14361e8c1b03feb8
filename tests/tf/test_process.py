"""What needs a process of its own: imports, threads, shutdown and distribution."""

import inspect
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from vecdsl.tf import hooks
from vecdsl.tf.registration import register


def test_base_package_needs_no_tensorflow(fresh_process):
    source = """
        import sys
        sys.modules["tensorflow"] = None
        import vecdsl as vd
        print(vd.kernel(lambda x: x + 1)([1]))
        try:
            import vecdsl.tf
        except ModuleNotFoundError as error:
            print(error)
    """
    assert fresh_process(source).splitlines() == [
        "[2]",
        "vecdsl.tf needs TensorFlow. Install it with: pip install 'vecdsl[tf]'",
    ]


# `busy(call)` is how many threads take a real share of a long parallel loop.
BUSY = """
        import pathlib, vecdsl as vd, vecdsl.tf as vtf

        @vd.kernel
        def slow(x):
            settled = lambda i: vd.fold(4 * 10**6, x[i], lambda value, k: value / 2 + 1)
            return vd.func(x.shape, settled, name="y")

        schedule = vd.Schedule()
        schedule["y"].parallel("i")
        function = vtf.op(slow.with_schedule(schedule))

        def ticks():
            files = pathlib.Path("/proc/self/task").glob("*/stat")
            return {f: int(f.read_text().rpartition(")")[2].split()[11]) for f in files}

        def busy(call):
            call(tf.ones(24))
            before = ticks()
            call(tf.ones(24))
            spent = [now - before.get(thread, 0) for thread, now in ticks().items()]
            return sum(each > sum(spent) / 15 for each in spent)
"""


def test_imported_late_and_again_with_one_thread(fresh_process):
    before = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(2))
    """
    after = """
        import importlib, sys
        importlib.reload(vtf)
        print(busy(function), busy(tf.function(function, jit_compile=True)))
        for name in [name for name in sys.modules if name.startswith("vecdsl.tf")]:
            del sys.modules[name]
        try:
            import vecdsl.tf
        except ImportError as error:
            print("registered already" in str(error))
        print(float(function(tf.ones(1))[0]))
    """
    assert fresh_process(before + BUSY + after).split() == ["1", "1", "True", "2.0"]


def test_imported_first_and_loops_run_on_tensorflows_threads(fresh_process):
    after = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(3)
        tf.ones(24)
        threads = ticks().keys()
        print(1 < busy(function) <= 4, ticks().keys() <= threads)
        print(1 < busy(tf.function(function, jit_compile=True)) <= 4)
    """
    assert fresh_process(BUSY + after).split() == ["True"] * 3


def test_exit_while_a_pipeline_compiles(fresh_process):
    source = """
        import tensorflow as tf, vecdsl as vd, vecdsl.tf as vtf
        function = vtf.op(vd.kernel(lambda x, i: vd.exp(x)[i]))
        rows = tf.data.Dataset.range(10**6).map(lambda n: function(tf.ones(n + 1), n * n), 4)
        iterator = iter(rows.ignore_errors().prefetch(4))
        print(int(next(iterator)))
    """
    assert fresh_process(source) == "2"


def test_release_whose_hooks_have_moved(fresh_process):
    source = """
        import ctypes, sys, tensorflow as tf
        from unittest import mock
        from tensorflow.python.eager import execute
        from tensorflow.python.ops.parallel_for import pfor

        def attempt():
            try:
                import vecdsl.tf
            except ImportError as error:
                print(str(error).splitlines()[0].partition("9.0.0: ")[2])
            else:
                print("imported")

        tf.__version__ = "9.0.0"
        with mock.patch.dict(vars(pfor)):
            del pfor.wrap
            attempt()
        with mock.patch.object(execute, "execute", lambda name, inputs: None):
            attempt()
        with mock.patch.object(tf.sysconfig, "get_lib", lambda: "missing"):
            attempt()
        with mock.patch.object(tf.sysconfig, "get_include", lambda: "."):
            attempt()
        attempt()
    """
    assert fresh_process(source).splitlines() == [
        "it has no tensorflow.python.ops.parallel_for.pfor.wrap.",
        "tensorflow.python.eager.execute.execute does not take "
        "op_name, num_outputs, inputs, attrs, ctx.",
        "it has no libtensorflow_framework.so.2.",
        "the layout in its framework/tensor.h is not the one that vecdsl knows.",
        "imported",
    ]


def test_native_function_that_has_moved(monkeypatch):
    monkeypatch.setitem(hooks.METHODS, "Tensor::data", "renamed")
    with pytest.raises(ImportError, match="does not define renamed"):
        hooks._c_functions()


def test_other_version_of_xlas_interface(monkeypatch):
    monkeypatch.setattr(hooks, "op_definition", lambda name: None)
    monkeypatch.setattr(hooks, "FFI_VERSION", (9, 9))
    with pytest.raises(ImportError, match=r"its XLA has version 0.\d+ of the FFI"):
        inspect.unwrap(register)()


@pytest.fixture(scope="module")
def headers():
    include = Path(tf.sysconfig.get_include())
    paths = [path for name in hooks.LAYOUTS for path in include.rglob(name)]
    return {path.relative_to(include): path.read_text() for path in paths}


@pytest.mark.parametrize(
    "old, new",
    [
        ("  ThreadPoolInterface* pool_;", "  int flags_;\n  ThreadPoolInterface* pool_;"),
        ("  TensorShape shape_;", "  int flags_;\n  TensorShape shape_;"),
        ("uint8_t buf[16];", "uint8_t buf[64];"),
        ("  int32_t scope_id = 0;", "  int32_t scope_id = 0;\n  int64_t stream = 0;"),
        ("int num_threads_;", "long num_threads_;"),
        ("  const StreamInterface* stream_;", "  int flags_;\n  const StreamInterface* stream_;"),
        (
            "virtual const gpuStream_t& stream()",
            "virtual int id();\nvirtual const gpuStream_t& stream()",
        ),
        ("virtual void Schedule(", "virtual void Pause();\n  virtual void Schedule("),
        ("Schedule(std::function<void()> fn) =", "Schedule(absl::AnyInvocable<void()> fn) ="),
    ],
)
def test_layout_that_has_moved(old, new, headers, tmp_path):
    def check(change):
        for path, text in headers.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(change(text))
        hooks.check_layouts(tmp_path)

    check(str)
    with pytest.raises(ImportError, match="is not the one that vecdsl knows"):
        check(lambda text: text.replace(old, new))


# Each prints the weights after three steps, for the kernel and then for stock ops.
TRAINING = """
        import json, keras, numpy as np, vecdsl.tf as vtf
        from example_kernels import data, dense

        def trained(make):
            with strategy.scope():
                layer, optimizer = make(), keras.optimizers.SGD(0.01)
                layer.build((None, 4))
                layer.set_weights([data(4, 3) / 4, data(3) / 4])
                optimizer.build(layer.trainable_weights)

            def step(x, y):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum((layer(x) - y) ** 2) / 16
                optimizer.apply(tape.gradient(loss, layer.trainable_weights))

            batches = tf.data.Dataset.from_tensor_slices((data(48, 4) + 0.3, data(48, 3))).batch(16)
            run = tf.function(lambda batch: strategy.run(step, batch))
            for batch in strategy.experimental_distribute_dataset(batches):
                run(batch)
            return layer.get_weights()[0].tolist()

        ours = lambda: vtf.KernelLayer(dense, {"w": (4, 3), "b": 3})
        weights = [trained(ours), trained(lambda: keras.layers.Dense(3, "relu"))]
        assert strategy.num_replicas_in_sync == 2 and weights[0] != (data(4, 3) / 4).tolist()
        print(json.dumps(weights))
"""


def test_mirrored_strategy(fresh_process):
    source = """
        import tensorflow as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        halves = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, halves)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    """
    fit = """
        with strategy.scope():
            model = keras.Sequential([keras.Input((4,)), ours()])
            model.compile(keras.optimizers.SGD(0.01), "mse")
        losses = model.fit(data(50, 4), np.ones((50, 3)), epochs=3, verbose=0).history["loss"]
        assert losses[-1] < losses[0]
    """
    np.testing.assert_allclose(*json.loads(fresh_process(source + TRAINING + fit)), atol=1e-5)


def test_two_workers(fresh_process):
    source = """
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    """
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}

    def work(index):
        settings = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        printed = fresh_process(source + TRAINING, TF_CONFIG=settings, no_grpc_proxy="127.0.0.1")
        return json.loads(printed)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(work, range(2))
    assert first == second
    np.testing.assert_allclose(*first, atol=1e-5)
