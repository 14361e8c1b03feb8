"""Each mistake gives an error with our message, and the next call works."""

import json
import pickle
import threading
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from example_kernels import data, dense, dense_numpy, doubled, same, take
from vecdsl.jit.envelope import Envelope
from vecdsl.tf import hooks, xla
from vecdsl.tf.applying import OP

Invalid = tf.errors.InvalidArgumentError
OPEN = [tf.TensorSpec([None, None]), tf.TensorSpec([None, None]), tf.TensorSpec([None])]


@pytest.mark.parametrize("signature", [None, OPEN], ids=["static", "open"])
def test_failed_requirement(mode, signature):
    function = mode(vtf.op(dense), signature)
    bad, good = (data(2, 4), data(5, 3), data(3)), (data(2, 5), data(5, 3), data(3))
    for _ in range(2):
        with pytest.raises(Invalid, match=r"example_kernels.py:\d+: x's columns must match"):
            function(*bad)
        same(function(*good).numpy(), dense_numpy(*good))
        same(function(good[0][:1], *good[1:]).numpy(), dense_numpy(*good)[:1])


def test_requirement_that_static_sizes_break_is_a_shape_error_too(mode):
    def model(x):
        return vtf.op(dense)(x, data(5, 3), data(3))

    with pytest.raises(vd.ShapeError, match="x's columns must match") as caught:
        mode(model)(data(2, 4))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_index_out_of_range(mode):
    function = mode(vtf.op(take))
    message = r"'taken' reads 'table' out of range(.|\n)*take\(table=float32\[5\], at=int32\[2\]\)"
    with pytest.raises(Invalid, match=message):
        function(data(5), np.int32([0, 5]))
    same(function(data(5), np.int32([0, 4])).numpy(), data(5)[[0, 4]])


def test_index_out_of_range_on_another_thread(mode):
    schedule = vd.Schedule()
    schedule["taken"].split("i", 16).parallel("io")
    at = np.zeros(1 << 16, np.int32)
    at[-1] = -1
    with pytest.raises(Invalid, match="out of range"):
        mode(vtf.op(take.with_schedule(schedule)))(data(5), at)


def test_pipeline_goes_on_after_a_bad_element():
    rows = tf.data.Dataset.from_tensor_slices(np.int32([[0], [9], [2]]))
    taken = iter(rows.map(lambda at: vtf.op(take)(data(5), at)))
    same(next(taken).numpy(), data(5)[:1])
    with pytest.raises(Invalid, match="'taken' reads 'table' out of range"):
        next(taken)
    same(next(taken).numpy(), data(5)[2:3])


def test_gradient_of_a_read_that_is_out_of_range(traced):
    def slope(table, at):
        with tf.GradientTape() as tape:
            tape.watch(table)
            taken = vtf.op(take)(table, at)
        return tape.gradient(taken, table)

    function = traced(slope)
    with pytest.raises(Invalid, match="out of range"):
        function(data(3), np.int32([0, 3]))
    same(function(data(3), np.int32([0, 2])).numpy(), np.float32([1, 0, 1]))


def test_xla_refuses_a_graph_that_was_traced_outside_it():
    inner = tf.function(vtf.op(vd.kernel(doubled)))
    inner(data(3))
    with pytest.raises(Invalid, match="No registered 'VecdslKernel' OpKernel"):
        tf.function(lambda x: inner(x), jit_compile=True)(data(3))
    afresh = tf.function(lambda x: inner.python_function(x), jit_compile=True)
    same(afresh(data(3)).numpy(), 2 * data(3))
    compiled = tf.function(inner.python_function, jit_compile=True)
    nested = tf.function(lambda x: compiled(x), jit_compile=True)
    same(compiled(data(3)).numpy(), nested(data(3)).numpy())


def test_refused_schedule(mode):
    schedule = vd.Schedule()
    schedule["missing"].parallel("i")
    with pytest.raises(Invalid, match="'missing'"):
        mode(vtf.op(take.with_schedule(schedule)))(data(5), np.int32([0]))


def test_size_of_one_that_was_not_known_does_not_broadcast():
    add = tf.function(vtf.op(vd.kernel(lambda a, b: a + b)), [tf.TensorSpec([None])] * 2)
    with pytest.raises(Invalid, match="these shapes must match"):
        add(data(3), data(1))


@pytest.mark.parametrize("shape", [(2**30, 2**30, 2**30), (0, 2**40, 2**40), (2**20, 2**20, 2**18)])
def test_result_that_is_too_large(shape):
    huge = vd.kernel(lambda x, a, b, c: vd.func((a, b, c), lambda i, j, k: x[0]))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="cannot allocate the results"):
        vtf.op(huge)(data(1), *shape)


@pytest.mark.parametrize(
    "argument, message",
    [
        (lambda: tf.constant(["a"]), "cannot take string"),
        (lambda: tf.constant([1j]), "cannot take complex128"),
        (lambda: tf.ragged.constant([[1.0], []]), "RaggedTensor is not a dense tensor"),
        (lambda: tf.sparse.from_dense([1.0]), "SparseTensor is not .* Make it dense"),
        (lambda: keras.Input((3,)), "make it a vecdsl.tf.KernelLayer"),
        (lambda: "relu", "make its parameter keyword-only"),
        (lambda: abs, "make its parameter keyword-only"),
        (lambda: 2**70, "must fit in int64"),
    ],
)
def test_argument_that_is_no_tensor(argument, message):
    with pytest.raises(vd.DefinitionError, match=rf"^test_bad_input.py:\d+: .*{message}"):
        vtf.op(vd.kernel(doubled))(argument())


def test_errors_of_tracing_keep_their_type_in_a_graph():
    def model(x):
        return vtf.op(vd.kernel(lambda x: sum(x[i] for i in range(x.shape[0]))))(x)

    with pytest.raises(vd.DefinitionError, match="known only at run time"):
        tf.function(model).get_concrete_function(tf.TensorSpec([None]))
    with pytest.raises(vd.DefinitionError, match="needs the rank"):
        tf.function(model).get_concrete_function(tf.TensorSpec(None))


def test_op_and_kernel_in_each_others_place():
    double = vd.kernel(doubled)
    with pytest.raises(vd.DefinitionError, match="call the other kernel itself"):
        vd.kernel(lambda x: vtf.op(double)(x))(data(3))
    with pytest.raises(vd.DefinitionError, match=r"call vecdsl.tf.op\(kernel\)"):
        tf.function(lambda x: double(x), autograph=False)(data(3))


def test_variable_that_is_closed_over_gives_a_warning():
    gain = tf.Variable([2.0])
    with pytest.warns(UserWarning, match=r"test_bad_input.py:\d+: .* closes over a variable"):
        vtf.op(vd.kernel(lambda x: x * gain))(data(3))
    with pytest.raises(NotImplementedError, match="eager execution"):
        tf.function(vtf.op(vd.kernel(lambda x: x * gain)))(data(3))


def test_tensorflows_check_of_numerics_sees_the_op():
    tf.debugging.enable_check_numerics()
    try:
        with pytest.raises(Invalid, match="VecdslKernel"):
            vtf.op(vd.kernel(lambda x: x / 0))(tf.ones(2))
    finally:
        tf.debugging.disable_check_numerics()


def test_op_takes_only_a_kernel():
    with pytest.raises(vd.DefinitionError, match="Decorate it with @vd.kernel"):
        vtf.op(doubled)


def program():
    graph = tf.function(vtf.op(vd.kernel(doubled))).get_concrete_function(data(3)).graph
    return graph.get_operation_by_name("doubled").get_attr("program")


def execute(text, inputs, outputs=(tf.float32,)):
    tin, tout = ([t.as_datatype_enum for t in ts] for ts in ([x.dtype for x in inputs], outputs))
    attributes = "Tin", tin, "Tout", tout, "program", text
    return hooks.execute(OP, len(outputs), inputs, attributes, hooks.context())


def resealed(change, version=1):
    kernel = json.loads(program())["kernel"]
    change(kernel)
    return Envelope("vecdsl op", version, "", "").seal(kernel)


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda: b"", "cut short"),
        (lambda: b"\xff\x00\xfe", "cut short"),
        (lambda: program()[:-20], "cut short"),
        (lambda: b"[" * 100_000, "nested too deeply"),
        (lambda: b'{"format": "vecdsl kernel"}', "not the program of a vecdsl op"),
        (lambda: program().replace(b'"mul"', b'"add"'), "checksum does not match"),
        (lambda: resealed(lambda k: None, version=2), "version 2.*Upgrade vecdsl"),
        (lambda: resealed(lambda k: k["algorithm"].update(version=99)), "Upgrade vecdsl"),
        (lambda: resealed(lambda k: k["algorithm"]["nodes"][-1].update(op="exec")), "damaged"),
        (lambda: resealed(lambda k: k.update(code="")), "exactly the fields"),
        (lambda: resealed(lambda k: k.update(batch_rank=-1)), "batch_rank"),
        (lambda: resealed(lambda k: k.update(schedules=[])), "one schedule for the CPU"),
        (lambda: resealed(lambda k: k.update(schedules=3)), "not a list"),
        (lambda: resealed(lambda k: k["schedules"][0].update(forward=3)), "schedule"),
    ],
)
def test_damaged_or_newer_program(damage, message):
    with pytest.raises(Invalid, match=f"cannot load the op's program: .*{message}"):
        execute(damage(), [tf.ones(3)])
    same(execute(program(), [tf.ones(3)])[0].numpy(), np.float32([2, 2, 2]))


def test_damaged_program_under_xla(monkeypatch):
    write = xla._module
    monkeypatch.setattr(xla, "_module", lambda *parts: write(*parts).replace("mul", "add"))
    with pytest.raises(Invalid, match="checksum does not match"):
        tf.function(vtf.op(vd.kernel(doubled)), jit_compile=True)(data(3))


def test_result_of_the_wrong_shape_under_xla(monkeypatch):
    monkeypatch.setattr(xla, "static_shapes", lambda *_: [[2]])
    with pytest.raises(Invalid, match="not the tensors of the kernel"):
        tf.function(vtf.op(vd.kernel(doubled)), jit_compile=True)(data(3))


@pytest.mark.parametrize(
    "inputs, outputs",
    [
        ([], [tf.float32]),
        ([data(3), data(3)], [tf.float32]),
        ([data(3, dtype=np.int8)], [tf.float32]),
        ([["a"]], [tf.float32]),
        ([data(3, 3)], [tf.float32]),
        ([np.float32(1)], [tf.float32]),
        ([data(3)], [tf.int8]),
        ([data(3)], [tf.float32, tf.float32]),
    ],
)
def test_tensors_that_do_not_fit_the_program(inputs, outputs):
    usage = r"doubled\(float32 of rank 1\) -> float32 of rank 1"
    with pytest.raises(Invalid, match=f"not the tensors of the kernel {usage}"):
        execute(program(), [tf.constant(each) for each in inputs], outputs)


def test_fault_in_the_compiler_is_an_internal_error(monkeypatch):
    monkeypatch.setattr("vecdsl.tf.native.node.Executable", None)
    with pytest.raises(tf.errors.InternalError, match="a bug in vecdsl"):
        vtf.op(vd.kernel(lambda x: x + 17))(data(3))


def test_interrupt_while_compiling_is_sent_again(monkeypatch):
    function, sent = vtf.op(vd.kernel(lambda x: x + 18)), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr("_thread.interrupt_main", sent.set)
        patch.setattr("vecdsl.tf.native.node.Executable", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(tf.errors.CancelledError, match="ended by KeyboardInterrupt"):
            function(data(3))
        assert sent.wait(60)
    same(function(data(3)).numpy(), data(3) + 18)


@pytest.mark.parametrize(
    "name, tensor",
    [
        ("string", lambda: tf.constant(["a"])),
        ("resource", lambda: tf.Variable(1).handle),
        ("variant", lambda: tf.data.experimental.to_variant(tf.data.Dataset.range(2))),
        ("qint8", lambda: tf.constant([1], tf.qint8)),
        ("float8_e4m3fn", lambda: tf.cast([1.0], tf.dtypes.experimental.float8_e4m3fn)),
    ],
)
@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_a_plain_kernel_refuses_what_tensorflow_cannot_export(monkeypatch, name, tensor, is_on_gpu):
    monkeypatch.setattr("vecdsl.runtime.foreign._is_on_cuda", lambda value: is_on_gpu)
    with pytest.raises(vd.DefinitionError, match=f"it holds dtype {name}.\n  The element types"):
        vd.kernel(doubled)(tensor())
