"""SavedModels, served with exported libraries by processes that have no vecdsl."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from example_kernels import data, dense, take
from export.c_programs import run_c
from vecdsl.tf.saved_nodes import saved_nodes

X, W, B, WEIGHTS = data(5, 4), data(4, 3), data(3), np.array([1, 2, 4], np.float32)
ROWS, VECTOR = tf.TensorSpec([None, 4]), tf.TensorSpec([None])

WITHOUT_VECDSL = """
import json, sys
sys.modules["vecdsl"] = sys.modules["llvmlite"] = None
import numpy as np, tensorflow as tf

def attempt(function, *arguments):
    try:
        return tf.nest.map_structure(lambda t: t.numpy().tolist(), function(*arguments))
    except tf.errors.OpError as error:
        return f"{type(error).__name__}: {error.message}"
"""


@vd.kernel
def weighted(x, gain, seed):
    return x * WEIGHTS * gain + seed % 7


@vd.kernel
def cubed(x):
    return x * x * x


class Layer(tf.Module):
    def __init__(self):
        schedule = vd.Schedule()
        schedule["y"].parallel("i")
        self.w, self.dense = tf.Variable(W), vtf.op(dense.with_schedule(schedule))

    @tf.function(input_signature=[ROWS])
    def serve(self, x):
        return vtf.op(weighted)(self.dense(x, self.w, B), 0.5, 2**40)

    @tf.function(input_signature=[ROWS])
    def train(self, x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(self.serve.python_function(x))
        return self.w.assign_sub(tape.gradient(loss, self.w))

    @tf.function(input_signature=[VECTOR, tf.TensorSpec([None], tf.int32)])
    def take(self, table, at):
        return vtf.op(take)(table, at)

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def mapped(self, w):
        return tf.vectorized_map(lambda x: self.dense(x[None], w, B), tf.constant(X))


@tf.custom_gradient
def differentiable(x):
    return vtf.op(cubed)(x), lambda dy: vtf.op(vd.vjp(cubed, 0))(x, dy)


def save(function, spec, path):
    module = tf.Module()
    module.call = tf.function(function, [spec])
    tf.saved_model.save(module, path)
    return path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """`layer`, `cube` and `long` have a library each. `short` and `other` have none."""
    directory, layer = tmp_path_factory.mktemp("models"), Layer()
    tf.saved_model.save(layer, directory / "layer", signatures=layer.serve)
    save(differentiable, tf.TensorSpec([3]), directory / "cube")
    save(vtf.op(cubed), tf.TensorSpec([4]), directory / "long")
    save(vtf.op(cubed), tf.TensorSpec([2]), directory / "short")
    save(vtf.op(cubed), tf.TensorSpec([2], tf.float64), directory / "other")
    for name in "layer", "cube", "long":
        vtf.export(directory / name, directory / f"lib{name}.so")
    return directory


def served(x):
    return np.maximum(x @ W + B, 0) * WEIGHTS * 0.5 + 2**40 % 7


def test_python_without_vecdsl(models, fresh_process):
    script = f"""
import os
os.chdir({str(models)!r})
for name in "cube", "layer", "long":
    tf.load_op_library(f"./lib{{name}}.so")
names = "layer", "cube", "long", "short", "other"
layer, cube, long, short, other = map(tf.saved_model.load, names)
x, v = tf.constant({X.tolist()}), tf.constant([1.0, 2.0, 3.0])
with tf.GradientTape() as tape:
    tape.watch(v)
    y = cube.call(v)
print(json.dumps(dict(
    few=attempt(layer.serve, x),
    many=attempt(layer.serve, tf.tile(x, [400, 1])),
    empty=attempt(layer.serve, x[:0]),
    outside=attempt(layer.take, v, [3]),
    taken=attempt(layer.take, v, [2, 0]),
    unfit=attempt(layer.mapped, tf.ones([2, 3])),
    mapped=attempt(layer.mapped, layer.w),
    trained=attempt(layer.train, x),
    cubed=y.numpy().tolist(),
    slope=attempt(tape.gradient, y, v),
    long=attempt(long.call, [1.0, 2.0, 3.0, 4.0]),
    short=attempt(short.call, [1.0, 2.0]),
    other=attempt(other.call, [1.0, 2.0]),
)))
"""
    found = json.loads(fresh_process(WITHOUT_VECDSL + script))
    assert found["few"] == served(X).tolist()
    assert found["many"] == found["few"] * 400
    assert found["empty"] == []
    assert found["taken"] == [3, 1]
    assert found["mapped"] == np.maximum(X @ W + B, 0)[:, None].tolist()
    slope = vd.vjp(dense, 1)(X, W, B, np.broadcast_to(WEIGHTS * 0.5, (5, 3)))
    assert found["trained"] == (W - slope).tolist()
    assert (found["cubed"], found["slope"]) == ([1, 8, 27], [3, 12, 27])
    assert found["long"] == [1, 8, 27, 64]
    for name, kind, text in [
        ("outside", "InvalidArgumentError", "'taken'"),
        ("unfit", "InvalidArgumentError", "x's columns must match w's rows"),
        ("short", "InvalidArgumentError", "no code for 'cubed' at these sizes"),
        ("other", "NotFoundError", "no loaded library has this node's kernel"),
    ]:
        assert found[name].startswith(kind)
        assert text in found[name]


def test_c_api(models):
    main = """
        #include <dlfcn.h>
        #include "tensorflow/c/c_api.h"
        /* The linker would take far longer over TensorFlow's symbols than the program runs. */
        #define TF(name) (__extension__(__typeof__(&TF_##name)) dlsym(tensorflow, "TF_" #name))
        #define OK() CHECK(TF(GetCode)(status) == TF_OK || !puts(TF(Message)(status)))
        int main(void) {
            void *tensorflow = dlopen(LIBRARY, RTLD_LAZY);
            CHECK(tensorflow && !dlsym(tensorflow, "Py_Initialize"));
            TF_Status *status = TF(NewStatus)();
            TF_Graph *graph = TF(NewGraph)();
            const char *tag = "serve";
            const int64_t shape[] = {1, 4};
            const float row[] = {1, -2, 3, 4};
            TF(LoadLibrary)("./liblayer.so", status);
            OK();
            TF_Session *session = TF(LoadSessionFromSavedModel)(
                TF(NewSessionOptions)(), NULL, "layer", &tag, 1, graph, NULL, status);
            OK();
            TF_Output in = {TF(GraphOperationByName)(graph, "serving_default_x"), 0};
            TF_Output out = {TF(GraphOperationByName)(graph, "StatefulPartitionedCall"), 0};
            TF_Tensor *y, *x = TF(AllocateTensor)(TF_FLOAT, shape, 2, sizeof row);
            memcpy(TF(TensorData)(x), row, sizeof row);
            TF(SessionRun)(session, NULL, &in, &x, 1, &out, &y, 1, NULL, 0, NULL, status);
            OK();
            for (int j = 0; j < 3; j++) printf("%g ", ((float *)TF(TensorData)(y))[j]);
            TF(DeleteSession)(session, status);
            return 0;
        }
    """
    library = Path(tf.sysconfig.get_lib(), "libtensorflow_cc.so.2")
    options = "-isystem", tf.sysconfig.get_include(), f'-DLIBRARY="{library}"', "-ldl"
    printed = run_c(models, main, *options)
    assert list(map(float, printed.split())) == served(np.array([1, -2, 3, 4])).tolist()


def test_beside_vecdsl_a_library_takes_nothing_away(models):
    tf.load_op_library(str(models / "libcube.so"))
    assert tf.saved_model.load(models / "short").call([1.0, 2.0]).numpy().tolist() == [1, 8]


def test_static_sizes_are_found(models):
    shapes = {tuple(map(tuple, node.shapes)) for node in saved_nodes(models / "layer")}
    assert ((None, 4), (4, 3), (3,)) in shapes
    assert ((None, 3), (), ()) in shapes


def test_bad_input(tmp_path):
    library = tmp_path / "libops.so"
    with pytest.raises(FileNotFoundError, match="(?s)saved_model.pb.*Pass the directory"):
        vtf.export(tmp_path, library)
    with pytest.raises(vd.DefinitionError, match="calls no kernel"):
        vtf.export(save(lambda x: x + 1, VECTOR, tmp_path / "plain"), library)
    compiled = tf.function(vtf.op(cubed), jit_compile=True)
    with pytest.raises(vd.TargetError, match="jit_compile=True, which cannot be exported"):
        vtf.export(save(lambda x: compiled(x), VECTOR, tmp_path / "xla"), library)
    (tmp_path / "saved_model.pb").write_bytes(b"\xff" * 9)
    with pytest.raises(vd.FormatError, match="is damaged"):
        vtf.export(tmp_path, library)
    assert sorted(os.listdir(tmp_path)) == ["plain", "saved_model.pb", "xla"]
