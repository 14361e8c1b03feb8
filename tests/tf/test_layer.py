import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from example_kernels import data, dense, dense_numpy, doubled, same


def dense_layer(units=3, **options):
    weights = {"w": lambda shape: (shape[-1], units), "b": units}
    return vtf.KernelLayer(dense, weights, **options)


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras")


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


@vd.kernel
def gated(a, scale, b, shift=1.0, *, training, power=1):
    product = (a * scale * b) ** power + shift
    return product if training else -product, a.argmax(1)


def test_weights_and_their_options(tmp_path):
    layer = dense_layer(
        initializers={"b": keras.initializers.Constant(2)},
        regularizers={"b": keras.regularizers.L2(0.5)},
        constraints={"w": "non_neg"},
    )
    model = keras.Sequential([keras.Input((4,)), layer])
    for each in layer, reloaded(model, tmp_path).layers[0]:
        w, b = each.trainable_weights
        assert [(v.name, v.shape) for v in (w, b)] == [("w", (4, 3)), ("b", (3,))]
        assert each.named_weights["w"] is w
        assert isinstance(w.constraint, keras.constraints.NonNeg)
        assert np.std(w.numpy()) > 0
        assert [float(loss) for loss in each.losses] == [6]
        close(each(data(5, 4)), dense_numpy(data(5, 4), w.numpy(), np.float32([2, 2, 2])))


def test_positional_training_is_filled_in_and_numpy_scalars_are_numbers(tmp_path):
    half = np.float64(0.5)

    @vd.kernel
    def scaled(x, gain, shift=half, training=False):
        return vd.where(training, x * gain, x) + shift

    layer = vtf.KernelLayer(scaled, constants={"gain": np.sqrt(9)})
    model, x = keras.Sequential([keras.Input((4,)), layer]), data(2, 4)
    for each in model, reloaded(model, tmp_path):
        close(each(x, training=True), 3 * x + 0.5)
        close(each(x), x + 0.5)


@keras.saving.register_keras_serializable("tests")
class Dense(vtf.KernelLayer):
    def __init__(self, units, **keywords):
        super().__init__(dense, {"w": lambda shape: (shape[-1], units), "b": units}, **keywords)
        self.units = units


@keras.saving.register_keras_serializable("tests")
class ConfiguredDense(Dense):
    def get_config(self):
        return {**super().get_config(), "units": self.units}

    def call(self, inputs):
        return super().call(inputs) / self.units


@pytest.mark.parametrize("kind", [Dense, ConfiguredDense])
def test_subclass_reloads(kind, tmp_path):
    model = keras.Sequential([keras.Input((4,)), kind(3)])
    loaded = reloaded(model, tmp_path)
    assert type(loaded.layers[0]) is kind
    close(loaded(data(5, 4)), model(data(5, 4)))


def test_a_size_of_minus_one_is_known_though_the_batch_is_not():
    heads = vd.kernel(lambda x: x.reshape(x.shape[0], x.shape[1], 2, -1))
    assert vtf.KernelLayer(heads)(keras.Input((None, 4, 3))).shape == (None, None, 2, 6)


def test_a_size_that_must_equal_a_known_one_is_known():
    layer = vtf.KernelLayer(vd.kernel(lambda x, gain: x * gain), {"gain": 6})
    assert layer(keras.Input((None,))).shape == (None, 6)


def test_masking_and_autocast_are_saved(tmp_path):
    kernel, ids = vd.kernel(lambda x, gain: x * gain), np.array([[1, 2, 0, 0]])
    layer = vtf.KernelLayer(kernel, {"gain": 2}, dtype="mixed_float16", autocast=False)
    layer.supports_masking = True
    embedding, pool = keras.layers.Embedding(9, 2, mask_zero=True), keras.layers.GlobalAvgPool1D()
    model = keras.Sequential([keras.Input((4,), dtype="int32"), embedding, layer, pool])
    same(reloaded(model, tmp_path)(ids).numpy(), model(ids).numpy())


def test_summary():
    model, lines = keras.Sequential([keras.Input((4,)), dense_layer(name="ours")]), []
    model.summary(print_fn=lambda text, **_: lines.append(text))
    row = next(line for line in "\n".join(lines).splitlines() if "ours (KernelLayer)" in line)
    assert "(None, 3)" in row
    assert "15" in row


@pytest.mark.parametrize("jit_compile", [False, True])
def test_trains_as_a_stock_layer_does(jit_compile):
    def trained(layer):
        model = keras.Sequential([keras.Input((4,)), layer])
        model.set_weights([data(4, 3) / 4, data(3) / 4])
        model.compile(keras.optimizers.SGD(0.01), "mse", jit_compile=jit_compile)
        model.fit(data(50, 4) + 0.3, data(50, 3), batch_size=16, epochs=2, shuffle=False, verbose=0)
        assert model.jit_compile == jit_compile
        return model.get_weights()

    for got, want in zip(
        trained(dense_layer()), trained(keras.layers.Dense(3, "relu")), strict=True
    ):
        close(got, want)


def test_several_inputs_and_outputs_constants_and_training(tmp_path):
    layer = vtf.KernelLayer(
        gated, {"scale": lambda a, b: b[-1:]}, {"scale": "ones"}, {"power": 2, "shift": 0.5}
    )
    inputs = [keras.Input((4,)), keras.Input((4,))]
    model = keras.Model(inputs, layer(*inputs))
    described = [(each.shape, each.dtype) for each in model.outputs]
    assert described == [((None, 4), "float32"), ((None,), "int64")]
    a, b = data(5, 4), data(5, 4) + 1
    for each in model, reloaded(model, tmp_path):
        same(each([a, b], training=True)[0].numpy(), (a * b) ** 2 + 0.5)
        same(each([a, b])[0].numpy(), -((a * b) ** 2 + 0.5))
        same(each.predict([a, b], batch_size=2, verbose=0)[1], a.argmax(1))


def test_inputs_by_name(tmp_path):
    kernel = vd.kernel(lambda values, scale, floor: vd.maximum(values * scale, floor))
    layer = vtf.KernelLayer(kernel, {"scale": lambda values, floor: values[-1]}, {"scale": "ones"})
    inputs = {"floor": keras.Input((1,), name="floor"), "values": keras.Input((4,), name="values")}
    model = reloaded(keras.Model(inputs, layer(inputs)), tmp_path)
    got = model({"floor": data(5, 1), "values": data(5, 4)})
    same(got.numpy(), np.maximum(data(5, 4), data(5, 1)))


def test_frozen_layer_and_activity_regularizer(tmp_path):
    layer = dense_layer(trainable=False, activity_regularizer=keras.regularizers.L1(1.0))
    model = reloaded(keras.Sequential([keras.Input((4,)), layer]), tmp_path)
    result = model(data(1, 4))
    assert (len(model.trainable_weights), len(model.non_trainable_weights)) == (0, 2)
    close(model.losses, [np.sum(result)])


def test_integer_inputs_no_weights_and_any_number_of_inputs(tmp_path):
    embed = vtf.KernelLayer(vd.kernel(lambda ids, table: table[ids]), {"table": (9, 2)})
    add = vtf.KernelLayer(vd.kernel(lambda *parts: sum(parts)))
    ids = keras.Input((3,), dtype="int32")
    model = keras.Model(ids, add([embed(ids)] * 3))
    at = np.int32([[0, 8, 2]])
    close(reloaded(model, tmp_path)(at), 3 * embed.weights[0].numpy()[at])


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_mixed_precision(half, tmp_path):
    model = keras.Sequential([keras.Input((4,)), dense_layer(dtype=f"mixed_{half}")])
    model.set_weights([data(4, 3), data(3)])
    assert model.outputs[0].dtype == half
    for each in model, reloaded(model, tmp_path):
        with tf.GradientTape() as tape:
            result = each(data(5, 4))
        assert result.dtype == half
        same(result.numpy().astype(np.float32), dense_numpy(data(5, 4), data(4, 3), data(3)))
        slope = tape.gradient(result, each.trainable_weights)[1]
        same(slope.numpy(), (result.numpy() > 0).sum(0).astype(np.float32))


def test_inside_stock_wrappers():
    layer = dense_layer()
    model = keras.Sequential([keras.Input((2, 4)), keras.layers.TimeDistributed(layer)])
    assert model.output_shape == (None, 2, 3)
    close(model(data(5, 2, 4)), dense_numpy(data(5, 2, 4), *layer.get_weights()))


def test_reloaded_layer_trains_takes_any_batch_and_saves_again(tmp_path):
    layer = dense_layer()
    layer(data(1, 4))
    again = vtf.KernelLayer.from_config(json.loads(json.dumps(layer.get_config())))
    model = reloaded(keras.Sequential([keras.Input((4,)), again]), tmp_path)
    model.compile(keras.optimizers.SGD(0.01), "mse")
    losses = model.fit(data(50, 4), np.ones((50, 3)), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    close(reloaded(model, tmp_path)(data(7, 4)), model(data(7, 4)))
    assert keras.models.clone_model(model).count_params() == 15


def test_reloaded_layer_refuses_what_it_has_no_trace_for():
    layer = vtf.KernelLayer(vd.kernel(lambda x: x * int(x.shape[1])))
    layer(data(2, 3))
    layer(data(2, 5))
    again = vtf.KernelLayer.from_config(layer.get_config())
    same(again(data(9, 5)).numpy(), 5 * data(9, 5))
    same(again(data(9, 3)).numpy(), 3 * data(9, 3))
    with pytest.raises(vd.ShapeError, match="saved without its source"):
        again(data(2, 4))
    with pytest.raises(vd.DefinitionError, match=r"no trace for \(float32 of rank 3\)"):
        again(data(2, 3, 4))


def test_export(tmp_path):
    model = keras.Sequential([keras.Input((4,)), dense_layer()])
    model.set_weights([data(4, 3), data(3)])
    model.export(str(tmp_path / "exported"), verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    for rows in 2, 7:
        same(exported.serve(data(rows, 4)).numpy(), model(data(rows, 4)).numpy())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: vtf.KernelLayer(doubled), "Decorate it with @vd.kernel"),
        (lambda: vtf.KernelLayer(dense, {"v": 3}), "'v' cannot be a weight.* x, w, b"),
        (
            lambda: dense_layer(initializers={"x": "ones"}),
            r"names 'x', but the weights are \(w, b\)",
        ),
        (lambda: vtf.KernelLayer(dense, constants={"b": data(3)}), "a Python number or None"),
        (lambda: dense_layer(constants={"nope": 1})(data(2, 4)), "unexpected keyword.*'nope'"),
        (lambda: vtf.KernelLayer(dense, {"b": 3})(data(2, 4)), r"inputs are \(x, w\).*given 1"),
        (lambda: dense_layer()({"y": data(2, 4)}), r"test_layer.py:\d+: .* \(x\).*given \(y\)"),
        (lambda: dense_layer()(data(2, 4), training=tf.constant(True)), "Pass a Python bool"),
        (lambda: dense_layer()(keras.Input((None,))), "'w' needs known sizes"),
        (lambda: vtf.KernelLayer(dense, {"w": (5, 3), "b": 3})(keras.Input((4,))), "must match"),
        (lambda: dense_layer().get_config(), "has none. Call it first"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(vd.Error, match=message):
        make()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"version": 2}, "version 2.*Upgrade vecdsl"),
        ({"version": None}, "damaged"),
        ({"binding": {}}, "damaged"),
        ({"weights": [3]}, "damaged"),
        ({"weights": [["w", [4, -3]], ["b", [3]]]}, "damaged"),
        ({"weights": [["w", [4, 3]], ["w", [3]]]}, "damaged"),
        ({"weights": [["other", [3]]]}, "damaged"),
        ({"initializers": 3}, "damaged"),
        ({"initializers": {"w": "no such"}}, "Keras cannot restore.*no such"),
        ({"traces": []}, "damaged"),
        ({"traces": [{"training": [True], "program": "{"}]}, "cut short"),
    ],
)
def test_damaged_or_newer_configuration(change, message):
    layer = dense_layer()
    layer(data(2, 4))
    with pytest.raises(vd.FormatError, match=message):
        vtf.KernelLayer.from_config(layer.get_config() | change)
