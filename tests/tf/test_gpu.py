"""The op beside a GPU. TensorFlow's own GPU device runs on a stand-in card, in another process."""

import inspect
import os
from pathlib import Path

import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from example_kernels import data, dense, dense_numpy, same
from vecdsl.tf import hooks, registration

CASES = Path(__file__).parent / "card" / "cases.py"


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="needs TensorFlow's GPU device")
def test_on_a_card_with_the_opt_in_and_then_without(fresh_process):
    cache = os.environ["VECDSL_CACHE_DIR"]
    opted_in = f"""
        import tf.card.driver, pytest
        raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", {str(CASES)!r}]))
    """
    fresh_process(opted_in, VECDSL_TF_GPU="1", VECDSL_CACHE_DIR=cache)
    by_default = """
        from tf.card.driver import DRIVER
        import keras, tensorflow as tf, vecdsl.tf

        module = tf.saved_model.load("saved_model")
        with tf.device("CPU"):
            model = keras.saving.load_model("model.keras")
            model.compile()
        with tf.device("GPU:0"):
            x = tf.Variable([[2.0, 1.0]])
            assert "GPU" in x.device and "GPU" in module.w.device and not model.jit_compile
            for function in module.plain, model, tf.function(model):
                with tf.GradientTape() as tape:
                    value = function(x)
                slope = tape.gradient(value, x, tf.constant([[1.0, 1.0]]))
                print(value.numpy().tolist(), slope.numpy().tolist())
        assert not DRIVER.calls["launch"] and not DRIVER.refusals
    """
    printed = fresh_process(by_default, VECDSL_TF_GPU="", VECDSL_CACHE_DIR=cache)
    assert printed.splitlines() == ["[[28.0, 19.0]] [[25.0, -5.0]]"] * 3


def test_a_kernel_for_cuda_runs_on_the_cpu(mode):
    schedule = vd.Schedule("cuda")
    schedule["y"].gpu_tile(i=16, j=16)
    function = vtf.op(dense.with_schedule(schedule, gradient=vd.Schedule("cuda")).on("cuda"))

    def with_slope(x, w, b):
        with tf.GradientTape() as tape:
            tape.watch(b)
            y = function(x, w, b)
        return y, tape.gradient(y, b)

    arguments = data(5, 3), data(3, 7), data(7) + 0.5
    with tf.device("CPU"):
        y, slope = mode(with_slope)(*map(tf.constant, arguments))
    same(y.numpy(), dense_numpy(*arguments))
    same(slope.numpy(), (y.numpy() > 0).sum(0, "float32"))


def test_the_opt_in_needs_a_build_with_cuda(monkeypatch):
    monkeypatch.setattr(hooks, "op_definition", lambda name: None)
    monkeypatch.setattr(registration, "USES_GPU", True)
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    with pytest.raises(ImportError, match="built without CUDA. Unset it"):
        inspect.unwrap(registration.register)()
