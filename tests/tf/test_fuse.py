"""`fuse` takes what it should, leaves the rest, and changes no result."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import vecdsl as vd
import vecdsl.tf as vtf
from vecdsl.tf.fusing import grouping
from vecdsl.tf.fusing.dependences import in_order

ROWS = tf.TensorSpec([None, 4])


def noise(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).standard_normal(shape, np.float32))


def regions(function, *arguments):
    report = vtf.fusion_report(function, *arguments)
    return sorted([each.type for each in region] for region in report.regions.values())


def with_gradients(function, arguments, variables=()):
    with tf.GradientTape() as tape:
        tape.watch(arguments)
        results = tf.nest.flatten(function(*arguments))
        loss = sum(tf.reduce_sum(tf.sin(y)) for y in results if y.dtype.is_floating)
    return [*results, *tape.gradient(loss, [*arguments, *variables])]


def assert_same(found, wanted):
    for got, want in zip(found, wanted, strict=True):
        assert (got is None) == (want is None)
        if want is not None:
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


def checked(function, *arguments, signature=None, variables=()):
    """The types in each region, once the results and gradients have been compared."""
    fused = vtf.fuse(function, signature)
    plain = tf.function(function, signature)
    assert_same(*[with_gradients(each, arguments, variables) for each in (fused, plain)])
    return regions(fused, *arguments)


def cell(gates, c):
    i, f, g, o = tf.split(gates, 4, axis=1)
    c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
    return c, tf.sigmoid(o) * tf.tanh(c)


def chain(x):
    return tf.tanh(x * 2 + 1)


CHAIN = ["Mul", "AddV2", "Tanh"]


def test_layer_norm_with_variables_is_one_node():
    gain, bias = tf.Variable(noise(4, seed=1)), tf.Variable(noise(4, seed=2))

    def norm(x):
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return tf.nn.gelu(tf.nn.batch_normalization(x, mean, variance, bias, gain, 1e-3))

    assert len(checked(norm, noise(3, 4), signature=[ROWS], variables=[gain, bias])) == 1
    graph = vtf.fuse(norm, [ROWS]).get_concrete_function().graph
    assert graph.outputs[0].shape.as_list() == [None, 4]
    types = {node.op for node in graph.as_graph_def().node}
    assert "VecdslKernel" in types
    assert not types & {"Mean", "Mul", "Rsqrt", "Erfc"}


def test_a_size_of_none_may_turn_out_to_broadcast():
    signature = [tf.TensorSpec([None, 16]), ROWS]
    fused = vtf.fuse(cell, signature)
    assert [len(each) for each in regions(fused)] == [10]
    for rows in (3, 3), (1, 3), (3, 1), (1, 1), (0, 1):
        arguments = noise(rows[0], 16), noise(rows[1], 4, seed=1)
        assert_same(with_gradients(fused, arguments), with_gradients(cell, arguments))
    with pytest.raises(tf.errors.InvalidArgumentError):
        fused(noise(3, 16), noise(2, 4))


def test_a_size_of_none_may_stretch_to_a_known_one():
    signature, arguments = [ROWS, tf.TensorSpec([300, 4])], (noise(1, 4), noise(300, 4))
    found = checked(lambda x, y: chain(chain(x) + y), *arguments, signature=signature)
    assert found == [[*CHAIN, "AddV2", *CHAIN]]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (lambda a: (a, chain(a + y)))(chain(x)),
        lambda x, y: chain(x + y + tf.reduce_sum(x, 0)),
    ],
    ids=["returned", "reduced"],
)
def test_a_size_that_shows_is_not_stretched(function):
    fused, arguments = vtf.fuse(function, [ROWS, ROWS]), (noise(1, 4), noise(3, 4))
    assert "only the run can tell" in str(vtf.fusion_report(fused))
    assert_same(*[tf.nest.flatten(each(*arguments)) for each in (fused, function)])


def test_a_region_does_not_surround_what_it_leaves():
    def function(x):
        a = chain(x)
        return chain(a * tf.cumsum(a))

    assert checked(function, noise(3, 4)) == [CHAIN, ["Mul", *CHAIN]]


class Dot:
    device = ""


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 99), max_size=3)), max_size=14))
def test_groups_of_any_graph_can_run_as_nodes(drawn):
    nodes = [Dot() for _ in drawn]
    waits = {nodes[n]: [nodes[k % n] for k in picks if n] for n, (_, picks) in enumerate(drawn)}
    eligible = {node for node, (is_eligible, _) in zip(nodes, drawn, strict=True) if is_eligible}
    groups = grouping.groups(nodes, waits, eligible)
    assert sorted(id(node) for group in groups for node in group) == sorted(map(id, eligible))
    owner = {node: node for node in nodes} | {node: group[0] for group in groups for node in group}
    contracted = {each: [] for each in owner.values()}
    for node in nodes:
        contracted[owner[node]] += [owner[n] for n in waits[node] if owner[n] is not owner[node]]
    assert len(in_order(contracted)) == len(contracted)


def test_a_long_chain_is_cut():
    def function(x):
        for _ in range(grouping.MOST_NODES + 20):
            x = -x
        return x

    assert [len(each) for each in regions(vtf.fuse(function), ROWS)] == [20, grouping.MOST_NODES]


def test_state_keeps_its_order(capfd):
    total = tf.Variable(tf.zeros(4))

    def function(x):
        a = chain(x)
        total.assign_add(a)
        tf.print("first")
        b = chain(a * total)
        tf.print("second")
        total.assign(b)

    fused, x = vtf.fuse(function), noise(4)
    assert fused(x) is None
    assert_same([total.numpy()], [chain(chain(x) ** 2).numpy()])
    assert regions(fused, x) == [CHAIN, ["Mul", *CHAIN]]
    assert [w for w in capfd.readouterr().err.split() if w in ("first", "second")] == [
        "first",
        "second",
    ]


def test_control_flow_and_calls_stay():
    inner = tf.function(chain)

    def function(x):
        y = chain(x)
        if tf.reduce_sum(x) > 0:
            y = y * inner(y)
        for _ in tf.range(2):
            y = tf.sin(y)
        return chain(y)

    assert checked(function, tf.abs(noise(3, 4))).count(CHAIN) == 2


def test_structures_go_in_and_out():
    def function(pair, *, scale, ragged):
        y = chain(pair["x"] * scale)
        stored = tf.TensorArray(tf.float32, 1).write(0, y)
        return {"y": [y, None, y], "ragged": chain(ragged), "stored": stored.stack(), "n": 3}

    arguments = {"pair": {"x": noise(4)}, "scale": 2, "ragged": tf.ragged.constant([[1.0], []])}
    fused = vtf.fuse(function)
    got, want = fused(**arguments), tf.function(function)(**arguments)
    tf.nest.assert_same_structure(got, want, expand_composites=True)
    assert_same(*[tf.nest.flatten(each, expand_composites=True) for each in (got, want)])
    assert len(vtf.fusion_report(fused, **arguments).regions) == 2


def test_a_custom_gradient_can_read_what_was_replaced(tmp_path):
    @tf.custom_gradient
    def odd(x):
        inner = x * 2 + 1
        return tf.tanh(inner), lambda dy: dy * inner

    def function(x):
        return odd(chain(x))

    module, x = tf.Module(), noise(3, 4)
    module.call = vtf.fuse(function, [ROWS])
    assert regions(module.call) == [CHAIN * 2]
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    for each in module, loaded:
        assert_same(with_gradients(each.call, [x]), with_gradients(function, [x]))


def test_no_gradient_passes_where_none_did():
    def function(x, mask):
        square = x * x * tf.cast(mask > 0, tf.float32)
        return square + 1, tf.argmax(tf.sqrt(square))

    assert len(checked(function, tf.constant([0.0, 1, 2]), tf.ones(3))) == 1


def test_a_tensor_that_is_closed_over_can_be_watched():
    scale, shift, x = noise(), noise(4, seed=1), noise(4, seed=2)

    def function(*_):
        return chain(x * scale + shift)

    fused = vtf.fuse(function)
    assert_same(*[with_gradients(each, [scale, shift]) for each in (lambda *_: fused(), function)])
    assert regions(fused) == [["Mul", "AddV2", *CHAIN]]


def test_equal_products_cancel():
    def deviation(x):
        mean = tf.reduce_mean(x, -1)
        return tf.sqrt(tf.reduce_mean(x * x, -1) - tf.square(mean))

    fused, x = vtf.fuse(deviation), noise(50, 1) * tf.ones(2)
    assert len(regions(fused, x)) == 1
    assert not fused(x).numpy().any()


def test_a_maximum_is_found_again():
    def function(x):
        scores = x * 0.3
        top = tf.reduce_max(scores, -1, keepdims=True)
        return tf.exp(scores - top) * tf.cast(tf.equal(scores, top), tf.float32)

    fused, x = vtf.fuse(function), noise(4, 16) * 1e30
    assert len(regions(fused, x)) == 1
    assert_same([fused(x)], [function(x)])


def test_second_derivative_and_a_tape_inside():
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = chain(x)
        return tape.gradient(y, x)

    assert any("TanhGrad" in each for each in checked(slope, noise(4)))

    def curvature(function, x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            gradient = with_gradients(function, [x])[-1]
        return [outer.gradient(gradient, x)]

    assert_same(curvature(vtf.fuse(chain), noise(4)), curvature(chain, noise(4)))


def ordered(x):
    with tf.control_dependencies([tf.debugging.check_numerics(x, "")]):
        return tf.exp(x)


def overridden(x):
    with x.graph.gradient_override_map({"Tanh": "Identity"}):
        return chain(x)


def on_gpu(x):
    with tf.device("GPU:0"):
        return chain(x)


@pytest.mark.parametrize(
    "function, kind, reason",
    [
        (tf.exp, "Exp", "lone op"),
        (lambda x: chain(tf.cast(x, tf.float16)), "Tanh", "computes in float16"),
        (lambda x: tf.cast(x, tf.int32) * 2 + 1, "Mul", "computes in int32"),
        (lambda x: tf.exp(x) ** x, "Pow", "exponent"),
        (lambda x: tf.reduce_sum(x * x, tf.argmax(x[0]) % 2), "Sum", "axis is not a constant"),
        (lambda x: tf.reshape(x * x, [-1, 2]) + 1, "Reshape", "splits or merges"),
        (lambda x: chain(x[1:]), "StridedSlice", "unknown size"),
        (lambda x: chain(x)[:, 1:], "StridedSlice", "no fused op reads"),
        (lambda x: chain(tf.transpose(x)), "Transpose", "moves the last axis"),
        (lambda x: tf.nn.gelu(x @ tf.eye(4) + x[0]), "Erfc", "may fuse it with"),
        (lambda x: x * tf.tanh(tf.nn.softplus(x)), "Tanh", "one op of its own"),
        (lambda x: x + tf.cumsum(x) + tf.cumsum(x, 1), "AddV2", "too few passes"),
        (lambda x: chain(x @ tf.ones((4, 4))), "MatMul", "contraction"),
        (lambda x: tf.nn.relu(tf.nn.bias_add(x @ tf.eye(4), x[0])), "Relu", "may fuse it with"),
        (lambda x: x + chain(tf.ones(4)), "Tanh", "folds it"),
        (lambda x: (chain(x), x)[1], "Tanh", "nothing uses"),
        (lambda x: chain(tf.squeeze(x)), "Tanh", "rank"),
        (lambda x: x + tf.random.normal([4]), "RandomStandardNormal", "has state"),
        (tf.function(chain, jit_compile=True), "Tanh", "XLA"),
        (ordered, "Exp", "control dependency"),
        (overridden, "Tanh", "overridden"),
        (on_gpu, "Tanh", "device"),
    ],
)
def test_report_says_why_a_node_stays(function, kind, reason):
    report = vtf.fusion_report(vtf.fuse(function), ROWS)
    verdict = next(each for each in report.nodes if each.type == kind)
    assert verdict.replaced_by is None
    assert reason in verdict.reason
    assert all((each.replaced_by is None) != (each.reason is None) for each in report.nodes)


def test_it_is_a_tf_function():
    class Scaled(tf.Module):
        @vtf.fuse
        def __call__(self, x):
            if not hasattr(self, "gain"):
                self.gain = tf.Variable(tf.ones(4))
            return chain(x * self.gain)

    scaled, x = Scaled(), noise(4)
    assert_same([scaled(x), tf.function(lambda x: scaled(x), jit_compile=True)(x)], [chain(x)] * 2)
    assert regions(scaled.__call__, x) == [["Mul", *CHAIN]]
    assert regions(vtf.fuse(scaled), x) == [["Mul", *CHAIN]]
    assert regions(vtf.fuse(tf.function(chain, [ROWS]))) == [CHAIN]
    assert inspect.getfullargspec(vtf.fuse(cell)).args == ["gates", "c"]
    assert_same([vtf.fuse(chain).python_function(x)], [chain(x)])
    tf.config.run_functions_eagerly(True)
    try:
        assert_same([vtf.fuse(chain)(x)], [chain(x)])
    finally:
        tf.config.run_functions_eagerly(False)


def test_bad_arguments():
    with pytest.raises(vd.DefinitionError, match="takes a function or a Keras model, not 3"):
        vtf.fuse(3)
    for function in chain, tf.function(chain):
        with pytest.raises(vd.DefinitionError, match="is not fused"):
            vtf.fusion_report(function, ROWS)


def test_keras_model_trains_and_saves(tmp_path):
    keras.utils.set_random_seed(0)
    images = keras.Input((4, 4, 2))
    x = keras.layers.BatchNormalization()(keras.layers.Conv2D(2, 1, use_bias=False)(images))
    model = keras.Model(images, keras.layers.ReLU(6.0)(x + images))
    call, x = lambda x: model(x, training=True), noise(3, 4, 4, 2)
    signature = [tf.TensorSpec([None, 4, 4, 2])]
    found = checked(
        call, x, signature=signature, variables=[w.value for w in model.trainable_weights]
    )
    assert any("Relu6" in each for each in found)

    module = tf.Module()
    module.weights, module.call = [w.value for w in model.weights], vtf.fuse(model, signature)
    tf.saved_model.save(module, str(tmp_path))
    assert b"Relu6" not in (tmp_path / "saved_model.pb").read_bytes()
    loaded = tf.saved_model.load(str(tmp_path))
    assert_same(with_gradients(loaded.call, [x]), with_gradients(model, [x]))


def test_fit_runs_a_fused_step():
    def trained(wrap):
        keras.utils.set_random_seed(0)
        dense = keras.layers.Dense(2, activity_regularizer="l2", use_bias=False)
        model = keras.Sequential([keras.Input((4,)), dense, keras.layers.Dropout(0.5)])
        model.compile("sgd", "mse")
        model.train_step = wrap(model.train_step)
        model.fit(noise(8, 4), noise(8, 2), batch_size=4, shuffle=False, verbose=0)
        return model

    fused, plain = trained(vtf.fuse), trained(lambda step: step)
    assert_same(fused.get_weights(), plain.get_weights())
    assert regions(fused.train_step, (noise(4, 4), noise(4, 2)))
