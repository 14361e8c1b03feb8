import keras
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from display.test_tracebacks import branching, frames
from example_kernels import data, doubled


def badly_differentiated():
    kernel, x = vd.kernel(doubled), tf.Variable(data(3))
    kernel.gradient(lambda x, cotangent: branching(x))
    with tf.GradientTape() as tape:
        y = vtf.op(kernel)(x)
    tape.gradient(y, x)


@pytest.mark.parametrize(
    "call",
    [
        lambda: vtf.op(doubled),
        lambda: vtf.op(branching)(data(3)),
        lambda: tf.function(vtf.op(branching))(data(3)),
        lambda: vtf.KernelLayer(branching)(data(3)),
        lambda: vtf.KernelLayer(branching)(keras.Input(())),
        lambda: vtf.KernelLayer.from_config({}),
        lambda: vtf.fuse(3),
        badly_differentiated,
    ],
)
def test_an_error_shows_no_compiler(call, monkeypatch):
    monkeypatch.delenv("VECDSL_TRACEBACK", raising=False)
    assert "vecdsl" not in frames(call, vd.Error)
